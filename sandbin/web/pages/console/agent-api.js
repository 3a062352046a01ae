// Calls the routes under /api, and ties them to controls.

import { notify } from '../../lib/dom.js';
import { call } from '../../lib/server.js';
import { sentence } from '../../lib/words.js';

const AGAIN_MS = 1500;
const TONES = { provisioning: 'busy', working: 'busy', merged: 'good', valid: 'good', failed: 'bad', invalid: 'bad', revoked: 'bad', unchecked: 'limit' };

export const login = { token: undefined, onRefused() {} }; // the token is never stored

export const toneOf = (status) => TONES[status] ?? '';
export const short = (hash) => hash.slice(0, 12);
export const isUnfinished = ({ status }) => status === 'queued' || status === 'running';

export async function ask(method, path, options = {}) {
  try {
    return await call(`api/${path}`, { method, token: login.token, ...options });
  } catch (problem) {
    if (problem.status === 401) login.onRefused();
    throw problem;
  }
}

let unanswered = {};

// The same request again, after one that got no answer, has the same key.
export async function post(path, body = {}) {
  const request = JSON.stringify([path, body]);
  if (unanswered.request !== request) unanswered = { request, key: crypto.getRandomValues(new Uint32Array(4)).join('-') };
  const answer = await ask('POST', path, { body, headers: { 'Idempotency-Key': unanswered.key } });
  unanswered = {};
  return answer;
}

export function complain(problem) {
  if (problem.status === undefined) throw problem; // a fault of this page
  notify(sentence(problem.message));
}

// A handler for a click or a submit, which ignores another while it works.
export function doing(work) {
  let isBusy = false;
  return async (event) => {
    event.preventDefault();
    if (isBusy) return;
    isBusy = true;
    try {
      const form = event.type === 'submit' && event.target;
      await work(form && Object.fromEntries([...new FormData(form)].filter(([, value]) => value.trim())));
      notify();
    } catch (problem) {
      complain(problem);
    } finally {
      isBusy = false;
    }
  };
}

// Repeats a step until it returns true, and waits out a server that is away.
export async function persist(signal, step) {
  let wasLost = false;
  while (!signal.aborted) {
    try {
      if (await step(wasLost)) return;
      if (wasLost) notify();
      wasLost = false;
    } catch (problem) {
      if (signal.aborted) return;
      complain(problem);
      if ([400, 401, 403, 404].includes(problem.status)) return;
      wasLost = true;
      await new Promise((done) => setTimeout(done, AGAIN_MS));
    }
  }
}

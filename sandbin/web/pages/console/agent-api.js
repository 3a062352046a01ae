// Calls the routes under /api, and ties them to controls.

import { callSignedIn } from '../../components/sign-in.js';
import { notify } from '../../lib/dom.js';
import { sentence } from '../../lib/words.js';

const AGAIN_MS = 1500;
const TONES = { provisioning: 'busy', working: 'busy', merged: 'good', valid: 'good', failed: 'bad', invalid: 'bad', revoked: 'bad', unchecked: 'limit' };
const FAVOURABLE = ['approve', 'passed', 'clear', 'integrated'];

export const toneOf = (status) => TONES[status] ?? '';
export const toneOfVerdict = (verdict) => (!verdict || FAVOURABLE.includes(verdict) ? 'good' : 'bad');
export const short = (hash) => hash.slice(0, 12);
export const isUnfinished = ({ status }) => status === 'queued' || status === 'running';

export const ask = (method, path, options) => callSignedIn(`api/${path}`, { method, ...options });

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
      if ([400, 403, 404].includes(problem.status)) return;
      wasLost = true;
      await new Promise((done) => setTimeout(done, AGAIN_MS));
    }
  }
}

// Holds the token of a page that needs one. It is never stored.
//
// One load of the page serves one token. Signing out loads the page afresh, so no text, field or
// answer on its way can reach whoever signs in next.

import { byId, notify } from '../lib/dom.js';
import { call } from '../lib/server.js';
import { sentence } from '../lib/words.js';

const REFUSED = '?refused';
const NEVER = new Promise(() => {});

let token;

export const isSignedIn = () => token !== undefined;

function signOut(query = '') {
  token = undefined;
  document.body.replaceChildren();
  addEventListener('pageshow', () => location.reload()); // if Back returns to this emptied page
  location.replace(location.pathname + query);
}

// Like `call`, with the token. After signing out it never settles, which stops its callers.
export async function callSignedIn(path, options) {
  if (!isSignedIn()) return NEVER;
  try {
    const answer = await call(path, { ...options, token });
    return isSignedIn() ? answer : NEVER;
  } catch (problem) {
    if (problem.status === 401 && isSignedIn()) signOut(REFUSED);
    if (isSignedIn()) throw problem;
    return NEVER;
  }
}

// Asks for a token until `path` accepts one, and returns that answer.
export function signIn(path) {
  if (location.search === REFUSED) {
    history.replaceState(null, '', location.pathname + location.hash);
    notify('The server no longer accepts that token, so you were signed out.');
  }
  const [form, field] = [byId('sign-in'), byId('token')];
  form.hidden = false;
  field.focus();
  byId('leave').onclick = () => signOut();
  return new Promise((resolve) => {
    form.onsubmit = async (event) => {
      event.preventDefault();
      const typed = field.value.trim();
      try {
        const answer = await call(path, { token: typed });
        if (form.hidden) return; // an earlier try was accepted
        [token, field.value, form.hidden, byId('leave').hidden] = [typed, '', true, false];
        notify();
        resolve(answer);
      } catch (problem) {
        if (!form.hidden) notify(problem.status === 401 ? 'The server does not accept that token.' : sentence(problem.message));
      }
    };
  });
}

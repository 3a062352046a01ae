// Calls the server that these files came from, wherever a proxy has put it.

const ROOT = new URL('../..', import.meta.url);
ROOT.username = ROOT.password = ''; // fetch refuses them, and the browser remembers the login

export const address = (path) => new URL(path, ROOT).href;

export class Problem extends Error {
  constructor(message, status = 0, answer = {}) {
    super(message);
    this.status = status;
    this.answer = answer;
  }
}

// A typed character that no header can hold gets the server's refusal, and no fault of fetch.
const bearer = (token) => `Bearer ${token.replace(/[^!-~]/g, '?')}`;

// With `raw`, a good answer is a Blob.
export async function call(path, { method = 'GET', key, token, body, headers, signal, raw } = {}) {
  let response;
  try {
    response = await fetch(address(path), {
      method,
      headers: { ...headers, ...(key && { 'X-Sandbin-Key': key }), ...(token && { Authorization: bearer(token) }) },
      body: body && JSON.stringify(body),
      signal: signal ? AbortSignal.any([signal, AbortSignal.timeout(60_000)]) : AbortSignal.timeout(60_000),
    });
    if (raw && response.ok) return await response.blob();
  } catch {
    throw new Problem('the server cannot be reached');
  }
  const answer = await response.json().catch(() => undefined);
  if (response.ok && answer && !signal?.aborted) return answer;
  throw new Problem(answer?.message ?? `the server answered ${response.status}`, response.status, answer);
}

// Calls the server that these files came from, wherever a proxy has put it.

const ROOT = new URL('..', import.meta.url);
ROOT.username = ROOT.password = ''; // fetch refuses them, and the browser remembers the login

export const address = (path) => new URL(path, ROOT).href;

export class Problem extends Error {
  constructor(message, status = 0, answer = {}) {
    super(message);
    this.status = status;
    this.answer = answer;
  }
}

export async function call(path, { method = 'GET', key, token, body } = {}) {
  let response;
  try {
    response = await fetch(address(path), {
      method,
      headers: { ...(key && { 'X-Sandbin-Key': key }), ...(token && { Authorization: `Bearer ${token}` }) },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(60_000),
    });
  } catch {
    throw new Problem('the server cannot be reached');
  }
  const answer = await response.json().catch(() => undefined);
  if (response.ok && answer) return answer;
  throw new Problem(answer?.message ?? `the server answered ${response.status}`, response.status, answer);
}

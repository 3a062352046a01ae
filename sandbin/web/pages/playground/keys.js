// The quota in the header, and the dialog in which a key is got and used.
import { byId, notify } from '../../lib/dom.js';
import { call } from '../../lib/server.js';
import { allTabs } from '../../lib/storage.js';
import { count, sentence, span } from '../../lib/words.js';

let quota;
let isAdopting = false;

export const currentKey = () => allTabs.load('key') || undefined;
export const canGetKey = () => quota?.keysOffered && quota.caller !== 'key';

function describe({ caller, requestsPerHour, remaining, used, resetAt, keyRequired }) {
  if (keyRequired && caller === 'address') return ['Key needed', 'This server runs code only for those with a key.'];
  const whose = caller === 'key' ? 'Your key' : 'Without a key, your address';
  if (requestsPerHour === null) return ['No quota', `${whose} may start any number of runs.`];
  const renews = used ? `, and the count starts again in ${span(resetAt - Date.now())}` : '';
  return [
    `${count(remaining)} of ${count(requestsPerHour)} runs left`,
    `${whose} gets ${count(requestsPerHour)} runs an hour. It has ${count(remaining)} left${renews}.`,
  ];
}

export async function refreshQuota() {
  const key = currentKey();
  const answer = await call('quota', { key }).catch(() => quota);
  if (!answer || key !== currentKey()) return;
  quota = answer;
  const [brief, full] = describe(quota);
  const unknown = currentKey() && quota.caller !== 'key' ? 'This server does not know your key. ' : '';
  Object.assign(byId('quota'), { hidden: false, textContent: brief });
  byId('standing').textContent = unknown + full + (quota.keysOffered ? '' : ' Keys come from its operator.');
  byId('new-key').hidden = !canGetKey();
}

export function showKeys() {
  byId('key').value = currentKey() ?? '';
  byId('key-said').textContent = '';
  byId('keys').showModal();
  refreshQuota();
}

async function adopt(findKey) {
  if (isAdopting) return;
  isAdopting = true;
  let said;
  try {
    const key = await findKey();
    allTabs.save('key', (byId('key').value = key));
    if (key && byId('notice').querySelector('button')?.onclick === showKeys) notify(); // it asked for a key
    await refreshQuota();
    said = key ? 'Your runs now use this key. Copy it to use it elsewhere.' : 'Your runs now use no key.';
    byId('key').select();
  } catch (problem) {
    said = sentence(problem.message);
  }
  byId('key-said').textContent = said;
  isAdopting = false;
}

async function typedKey() {
  const key = byId('key').value.trim();
  if (key && !(/^[!-~]+$/.test(key) && (await call('quota', { key })).caller === 'key')) {
    throw new Error('this server did not issue that key');
  }
  return key;
}

const newKey = async () => (await call('keys', { method: 'POST' })).key;

byId('quota').onclick = showKeys;
byId('close-keys').onclick = () => byId('keys').close();
byId('new-key').onclick = ({ detail }) => detail > 1 || adopt(newKey); // a double click counts once
byId('key-form').onsubmit = (event) => {
  event.preventDefault();
  adopt(typedKey);
};

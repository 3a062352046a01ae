// Shows how a session stands with its base and its pull request, and delivers, rebases and merges it.

import { ask, doing, post, short } from './agent-api.js';
import { shownChange } from './agent-changes.js';
import { askFirst } from '../../components/confirm.js';
import { byId, make, repeat } from '../../lib/dom.js';
import { sentence } from '../../lib/words.js';

const REFRESH_MS = 60_000;

let shown = null; // the session's state

const path = (rest) => `sessions/${shown.id}/${rest}`;
const deliver = (place, changeSet, force) => post(place, { changeSet, force });

// A refresh that fails says so in the session's state, and a server that is away is reported elsewhere.
async function refresh() {
  const isWanted = shown && !shown.parent && shown.changeSets.length && ['idle', 'working'].includes(shown.status);
  if (isWanted) await ask('POST', path('refresh'), { body: {} }).catch(() => {});
}

function showDelivery({ changeSet, changeSets, delivery, pullRequest }, isShut) {
  const chosen = changeSets.find(({ id }) => id === (shownChange() ?? changeSet));
  const href = pullRequest?.url.startsWith('https://') && pullRequest.url;
  const said = !delivery ? 'Nothing is delivered.' : sentence(delivery.message ?? `commit ${short(delivery.commit)} is ${delivery.status}`);
  byId('delivery').className = delivery?.message ? 'bad' : '';
  byId('delivery').replaceChildren(said, ' ', href ? make('a', { href, rel: 'noreferrer', target: '_blank' }, `Pull request ${pullRequest.number}`) : '');
  Object.assign(byId('deliver'), { textContent: chosen ? `Deliver ${short(chosen.commit)}` : 'Deliver', disabled: !chosen || chosen.outdated || isShut, value: chosen?.id });
  const isBlocked = delivery?.message?.includes('with force');
  Object.assign(byId('force'), { hidden: !isBlocked, value: delivery?.changeSet, textContent: isBlocked ? `Replace it with ${short(delivery.commit)}` : '' });
}

function gateLines({ base, approval, merge, rebase, refresh: look, gate }) {
  const lines = merge?.mergeCommit ? [[`merged as ${short(merge.mergeCommit)}`, 'good']] : gate.obstacles.map((text) => [text, 'limit']);
  if (gate.open) lines.push([`open for ${short(approval.commit)}`, 'good']);
  if (gate.base === 'behind') lines.push([`it is behind ${base}`, 'limit']);
  if (gate.newer) lines.push([gate.newer, 'limit']);
  for (const [name, step] of [['last merge', merge], ['rebase', rebase], ['look at the base', look]]) {
    if (step?.message && !step.outdated) lines.push([`the ${name} failed: ${step.message}`, 'bad']);
  }
  return lines;
}

export function showGate(state) {
  const isNew = state?.id !== shown?.id;
  shown = state;
  if (!state) return;
  const { parent, status, delivery, approval, merge, rebase, gate } = state;
  const isBusy = [delivery, merge, rebase].some((step) => step?.status === 'pending');
  const isMerged = merge?.status === 'merged';
  byId('shipping').hidden = Boolean(parent);
  showDelivery(state, isBusy || isMerged);
  byId('gate').replaceChildren(...gateLines(state).map(([text, className]) => make('li', { className }, sentence(text))));
  byId('merge').querySelector('button').disabled = !gate.open || isBusy;
  byId('withdraw').hidden = !approval || isMerged;
  Object.assign(byId('rebase'), { hidden: status === 'closed' || !(isMerged || ['behind', 'conflicts'].includes(gate.base)), disabled: isBusy });
  if (isNew) refresh();
}

repeat(refresh, REFRESH_MS);
byId('deliver').onclick = doing(() => deliver(path('deliveries'), byId('deliver').value, false));
byId('force').onclick = doing(async () => {
  const [place, changeSet] = [path('deliveries'), byId('force').value];
  if (await askFirst('Replace the branch? Commits that others pushed to it are lost.', 'Replace')) await deliver(place, changeSet, true);
});
byId('rebase').onclick = doing(() => post(path('rebase')));
byId('withdraw').onclick = doing(() => ask('DELETE', path('approval')));
byId('merge').onsubmit = doing(async (fields) => {
  const [place, { newer }] = [path('merge'), shown.gate];
  if (!newer || (await askFirst(`${sentence(newer)} Merge the older commit all the same?`, 'Merge the older commit'))) await post(place, { ...fields, requireLatest: !newer });
});

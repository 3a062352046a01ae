// Lists, adds, rotates, validates and revokes connections.

import { ask, doing, toneOf } from './agent-api.js';
import { askFirst } from '../../components/confirm.js';
import { byId, make } from '../../lib/dom.js';

function row({ name, service, version, status, message }) {
  const change = (method, path = '', isWanted = () => true) => doing(async (body) => {
    if (!(await isWanted())) return;
    await ask(method, `connections/${encodeURIComponent(name)}${path}`, { body: body || undefined });
    await showConnections();
  });
  const revoke = change('DELETE', '', () => askFirst(`Revoke the secret of ${name}? Sessions can no longer use it.`, 'Revoke'));
  const disabled = status === 'revoked';
  const secret = make('input', { name: 'secret', type: 'password', autocomplete: 'off', required: true, placeholder: 'New secret', ariaLabel: `New secret for ${name}` });
  return make('li', {},
    make('b', {}, name),
    make('span', { className: 'quiet' }, `${service}, version ${version}`),
    make('span', { className: `chip state ${toneOf(status)}` }, status),
    make('form', { className: 'actions', onsubmit: change('PATCH') },
      secret,
      make('button', {}, 'Rotate'),
      make('button', { type: 'button', disabled, onclick: change('POST', '/validate') }, 'Validate'),
      make('button', { type: 'button', disabled, onclick: revoke }, 'Revoke')),
    message ? make('p', {}, message) : '');
}

export async function showConnections() {
  try {
    const { connections } = await ask('GET', 'connections');
    byId('held').replaceChildren(...connections.map(row));
  } catch (problem) {
    byId('held').replaceChildren();
    throw problem;
  }
}

byId('connect').onsubmit = doing(async (body) => {
  await ask('POST', 'connections', { body });
  byId('connect').reset();
  await showConnections();
});

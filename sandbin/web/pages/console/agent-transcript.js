// Turns a journal's events into a transcript.

import { short, toneOfVerdict } from './agent-api.js';
import { linkTo } from '../../components/versions.js';
import { AnsiReader } from '../../lib/ansi.js';
import { byId, make } from '../../lib/dom.js';
import { count, sentence, span } from '../../lib/words.js';

const MOST_ITEMS = 2000;
const MOST_CHARACTERS = 100_000; // in one item
const MOST_IN_ALL = 1_000_000;
const view = byId('transcript');
const calls = new Map();
const children = new Map();

const plain = (text) => [...new AnsiReader().read(text.slice(0, MOST_CHARACTERS))].join('') + (text.length > MOST_CHARACTERS ? '…' : '');
const remark = (text, tone = '') => make('p', { className: `remark ${tone}` }, sentence(plain(text)));
const folded = (summary, text) => make('details', {}, make('summary', {}, summary.slice(0, 300)), make('pre', {}, plain(text)));
export const figures = ({ fileCount, additions, deletions }) => `${count(fileCount)} file${fileCount === 1 ? '' : 's'}, +${count(additions)} −${count(deletions)}`;

// `name` says whose result it is.
function outcome(name, { value, message }) {
  if (!value) return remark(`${name} failed: ${message}`, 'bad');
  const said = value.verdict ? `says ${value.verdict.replace('_', ' ')}` : 'answered';
  return remark(`${name} ${said}: ${value.summary}`, toneOfVerdict(value.verdict));
}

const ITEMS = {
  session_provisioned: ({ base, baseCommit }) => remark(`checked out ${short(baseCommit)}, for ${base}`),
  session_failed: ({ message }) => remark(message, 'bad'),
  session_closed: () => remark('the session was closed'),
  turn_queued: ({ text }) => (text ? make('p', { className: 'asked' }, text) : remark('a terminal was asked for')),
  turn_started: ({ turn, resumed }) => remark(`turn ${turn} began${resumed ? ', in the same conversation' : ''}`),
  turn_finished: ({ turn, outcome, message }) => remark(`turn ${turn} ${outcome}. ${message ?? ''}`.trim(), { completed: 'good', failed: 'bad' }[outcome] ?? 'limit'),
  agent_message: ({ text }) => make('p', {}, plain(text)),
  agent_thought: ({ text }) => folded('Thinking', text),
  agent_plan: ({ text }) => make('pre', { className: 'plan' }, plain(text)),
  agent_error: ({ text }) => remark(text, 'bad'),
  agent_output({ stream, text }) {
    const last = view.lastElementChild;
    if (last?.className !== stream) return make('pre', { className: stream }, plain(text));
    last.textContent = (last.textContent + plain(text)).slice(-MOST_CHARACTERS);
  },
  tool_called({ turn, call, name, input }) {
    calls.set(`${turn} ${call}`, folded(`${name.slice(0, 100)} ${input}`, input));
    return calls.get(`${turn} ${call}`);
  },
  tool_finished({ turn, call, output, failed }) {
    const item = calls.get(`${turn} ${call}`);
    if (!calls.delete(`${turn} ${call}`)) return folded('A tool answered', output);
    item.classList.toggle('bad', failed);
    if (output) item.append(make('pre', {}, plain(output)));
  },
  changes_captured: ({ changeSet }) => remark(changeSet ? `commit ${short(changeSet.commit)} has ${figures(changeSet)}` : 'nothing is changed'),
  capture_failed: ({ message }) => remark(message, 'bad'),
  job_delayed: ({ job, message, waitMs }) => remark(`the ${job} job is tried again in ${span(waitMs)}: ${message}`, 'limit'),
  child_started({ child }) {
    children.set(child.id, `the ${child.kind} of ${short(child.commit)}`);
    return remark(`${children.get(child.id)} began`);
  },
  child_finished({ child, result }) {
    const item = outcome(children.get(child), result);
    item.append(' ', linkTo({ session: child }, {}, 'Open it'));
    return item;
  },
  result_settled: ({ result }) => outcome('this child', result),
  approved: ({ commit }) => remark(`commit ${short(commit)} was approved`, 'good'),
  gate_closed: ({ message }) => remark(message, 'limit'),
  delivered: ({ pullRequest }) => remark(`delivered as pull request ${pullRequest.number}`, 'good'),
  delivery_failed: ({ message }) => remark(`the delivery failed: ${message}`, 'bad'),
  merged: ({ mergeCommit }) => remark(`merged as ${short(mergeCommit)}`, 'good'),
  merged_elsewhere: ({ mergeCommit }) => remark(`merged on GitHub, as ${short(mergeCommit)}`, 'good'),
  pull_request_closed: () => remark('the pull request was closed on GitHub', 'limit'),
  rebased: ({ baseCommit, conflicts }) => remark(`rebased onto ${short(baseCommit)}${conflicts.length ? ', with conflicts' : ''}`),
  rebase_failed: ({ message }) => remark(`the rebase failed: ${message}`, 'bad'),
  repository_renamed: ({ repository }) => remark(`the repository is now ${repository}`),
  merge_failed: ({ message }) => remark(`the merge failed: ${message}`, 'bad'),
};

export function clearTranscript() {
  calls.clear();
  children.clear();
  view.replaceChildren();
}

function trim() {
  const items = [...view.children];
  let characters = 0;
  const last = items.findLastIndex((item, n) => (characters += item.textContent.length) > MOST_IN_ALL || items.length - n > MOST_ITEMS);
  if (last < 0) return;
  for (const item of items.slice(0, last + 1)) item.remove();
  for (const [call, item] of calls) if (!item.isConnected) calls.delete(call);
  view.prepend(remark('for earlier events, run: sandbin agent log'));
}

export function transcribe(events) {
  const isAtEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 40;
  for (const event of events) {
    const item = ITEMS[event.type]?.(event);
    if (item) view.append(item);
  }
  trim();
  if (isAtEnd) view.scrollTop = view.scrollHeight;
}

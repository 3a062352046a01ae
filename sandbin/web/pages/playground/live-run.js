// Follows a run over a WebSocket that is opened again when it drops. Nothing repeats either way.
import { address, call } from '../../lib/server.js';

const PATIENCE_MS = 30_000;
const SAMPLE_MS = 50;
const RESENT = 32; // the server knows the last 64 inputs by their ids

export class LiveRun {
  #id;
  #listener;
  #socket;
  #inputs = [];
  #unsent = 0;
  #delivered = { stdout: 0, stderr: 0, t: -1 };
  #lostAt;
  #isDown = false;
  #isLeft = false;

  // `listener` has take(message), onConnection(up) for a drop and its end, and onLost(why).
  constructor(id, listener) {
    this.#id = id;
    this.#listener = listener;
    this.connect();
  }

  connect() {
    const socket = new WebSocket(address(`runs/${this.#id}/stream`).replace(/^http/, 'ws'));
    const received = { stdout: 0, stderr: 0 };
    this.#socket = socket;
    socket.onopen = () => {
      this.#lostAt = undefined;
      if (this.#isDown) this.#listener.onConnection(true);
      this.#isDown = false;
      for (const input of this.#inputs) socket.send(input);
      this.#unsent = 0;
    };
    let isFirst = true;
    socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      if (isFirst && message.type === 'finished') this.#catchUp(message, received);
      else this.#receive(message, received);
      isFirst = false;
    };
    socket.onclose = () => {
      this.#isDown = true;
      this.#lostAt ??= performance.now();
      const lostMs = performance.now() - this.#lostAt;
      if (lostMs > PATIENCE_MS) {
        this.#lostAt = undefined;
        this.#listener.onLost();
        return;
      }
      this.#listener.onConnection(false);
      setTimeout(() => this.#socket === socket && this.connect(), Math.min(2000, 200 + lostMs / 2));
    };
  }

  // A socket that opens after the end gets only the result. The permalink has the order of the
  // output, and the samples.
  async #catchUp(finished, received) {
    this.#close();
    const { saved, stdout, stderr, durationMs } = finished.result;
    const hasMore = saved && ((stdout && stderr) || durationMs > SAMPLE_MS);
    const { chunks = [], stats = [] } = hasMore ? await call(`r/${this.#id}/data`).catch(() => ({})) : {};
    if (this.#isLeft) return;
    for (const chunk of chunks) this.#receive({ type: 'chunk', ...chunk }, received);
    for (const sample of stats) this.#receive({ type: 'stats', ...sample }, received);
    this.#receive(finished, received);
  }

  #receive(message, received) {
    const delivered = this.#delivered;
    if (message.type === 'chunk') {
      const { stream, text } = message;
      message.text = text.slice(delivered[stream] - received[stream]);
      received[stream] += text.length;
      delivered[stream] = Math.max(delivered[stream], received[stream]);
      if (!message.text) return;
    } else if (message.type === 'stats') {
      if (message.t <= delivered.t) return;
      delivered.t = message.t;
    } else if (message.type === 'finished' || message.type === 'error') {
      this.leave();
    }
    if (message.type === 'error') this.#listener.onLost(message.message);
    else this.#listener.take(message);
  }

  send(message) {
    const input = JSON.stringify({ ...message, id: crypto.getRandomValues(new Uint32Array(2)).join('-') });
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(input);
    else this.#unsent += 1;
    this.#inputs = [...this.#inputs, input].slice(-(RESENT + this.#unsent));
  }

  // By HTTP first, since the socket may be backed up with input. That answers with the result.
  stop() {
    return call(`runs/${this.#id}`, { method: 'DELETE' }).catch(() => this.send({ type: 'cancel' }));
  }

  leave() {
    this.#isLeft = true;
    this.#close();
  }

  #close() {
    if (!this.#socket) return;
    this.#socket.onclose = this.#socket.onmessage = null;
    this.#socket.close();
    this.#socket = undefined;
  }
}

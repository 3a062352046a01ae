// Keeps what was typed for each session and not yet sent. Nothing is stored.

export class Drafts {
  #field;
  #session;
  #others = new Map();

  constructor(field) {
    this.#field = field;
  }

  // Puts that session's draft in the field.
  open(session) {
    this.#others.set(this.#session, this.#field.value);
    this.#field.value = this.#others.get(session) ?? '';
    this.#session = session;
  }

  // Empties the field at once, ready for the next message. If `deliver` fails, the text comes back.
  async send(deliver) {
    const [session, text] = [this.#session, this.#field.value];
    this.#field.value = '';
    try {
      await deliver();
    } catch (problem) {
      const before = (later) => [text, later].filter(Boolean).join(this.#field.type === 'textarea' ? '\n' : ' ');
      if (session === this.#session) this.#field.value = before(this.#field.value);
      else this.#others.set(session, before(this.#others.get(session)));
      throw problem;
    }
  }
}

/** When each controller had a leader at work. Only that time can have been watched. */
export class Terms {
  #terms = [];
  #now;

  constructor(now) {
    this.#now = now;
  }

  /** A leader that is paused cannot say that its term is over, so its successor's start ends it. */
  begin(controller, identity) {
    this.end({ controller });
    this.#terms.push({ controller, identity, from: this.#now(), to: Infinity });
  }

  end({ controller, identity }) {
    for (const term of this.#terms)
      if (term.controller === (controller ?? term.controller) && term.identity === (identity ?? term.identity))
        term.to = Math.min(term.to, this.#now());
  }

  /** When the term began in which this process sent a write. */
  startOf(controller, { identity, sentAt }) {
    const isIt = (term) => term.controller === controller && term.identity === identity && term.from <= sentAt;
    return this.#terms.findLast(isIt).from;
  }

  watchedMs(controller, from, to) {
    return this.#terms
      .filter((term) => term.controller === controller)
      .reduce((sum, term) => sum + Math.max(0, Math.min(term.to, to) - Math.max(term.from, from)), 0);
  }
}

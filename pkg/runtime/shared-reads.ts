interface Read {
  readonly done: Promise<unknown>;
  hasBegun: boolean;
}

/** Lets steps that are due together rest on one live read, so that a node's hundred disks do not cost a hundred. */
export class SharedReads {
  readonly #latest = new Map<string, Read>();

  /** A read that has already begun could miss what its new caller must see, so callers share only the one after it. */
  read<R>(name: string, send: () => Promise<R>): Promise<R> {
    const previous = this.#latest.get(name);
    if (previous && !previous.hasBegun) return previous.done as Promise<R>;
    const begin = (): Promise<R> => {
      read.hasBegun = true;
      return send().finally(() => this.#latest.get(name) === read && this.#latest.delete(name));
    };
    const done = (previous?.done ?? Promise.resolve()).then(begin, begin);
    const read: Read = { done, hasBegun: false };
    this.#latest.set(name, read);
    return done;
  }
}

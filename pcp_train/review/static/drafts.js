// Answers stay in localStorage until the server has them on disk, so they outlive the tab and the server.

import { postJson } from "./api.js";

export class DraftStore {
  #prefix;
  #queue = Promise.resolve();

  constructor(reader) {
    this.#prefix = `pcp-review:${encodeURIComponent(reader)}:`;
  }

  /** Return the unsaved answers of `item`, by column. */
  getAnswers(item) {
    return JSON.parse(localStorage.getItem(this.#prefix + item.key))?.answers ?? {};
  }

  addAnswer(item, column, answer) {
    this.#setAnswers(item, { ...this.getAnswers(item), [column]: answer });
  }

  /** Send the draft of `item`, after all earlier requests. Resolves when it is on disk. */
  saveDraft(item, isFinished = false) {
    const request = this.#queue.then(async () => {
      const answers = this.getAnswers(item);
      if (!isFinished && !Object.keys(answers).length) return;
      await postJson(`annotation/${item.position}`, { key: item.key, answers, is_finished: isFinished });
      const newer = Object.entries(this.getAnswers(item)).filter(([column, answer]) => answers[column] !== answer);
      this.#setAnswers(item, Object.fromEntries(newer));
    });
    this.#queue = request.catch(() => {});
    return request;
  }

  /** Send the drafts of the first `count` positions, which an earlier tab has left. A refused one is kept. */
  saveEarlierDrafts(count) {
    const names = Object.keys(localStorage).filter((name) => name.startsWith(this.#prefix));
    const items = names.map((name) => JSON.parse(localStorage.getItem(name)));
    return Promise.allSettled(items.filter((item) => item.position < count).map((item) => this.saveDraft(item)));
  }

  #setAnswers({ key, position }, answers) {
    if (Object.keys(answers).length) localStorage.setItem(this.#prefix + key, JSON.stringify({ key, position, answers }));
    else localStorage.removeItem(this.#prefix + key);
  }
}

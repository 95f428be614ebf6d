// The form of the annotation screen: one active question, answered by key, click or touch.

import { createElement } from "./dom.js";
import { keepFocus } from "./viewer.js";

const DIGIT_KEY_COUNT = 9;

export class QuestionForm {
  #questions;
  #onAnswer;
  #answers = new Map();
  #activeIndex = 0;

  /** `onAnswer` receives a column and its new answer, which is "" if it was cleared. */
  constructor(form, onAnswer) {
    this.#onAnswer = onAnswer;
    const children = [];
    this.#questions = form.questions.map((question, index) => {
      if (question.section && question.section !== form.questions[index - 1]?.section) {
        const description = createElement("small", {}, question.section_description);
        children.push(createElement("h2.section", {}, formatName(question.section), description));
      }
      const options = [...question.answers, { name: form.cannot_tell, label: "Cannot tell", key: "0" }];
      const buttons = options.map((option, optionIndex) => this.#createButton(index, option, optionIndex));
      const isDescribed = options.some((option) => option.description);
      const element = createElement(
        question.is_binary ? "section.question.binary" : "section.question",
        { role: "group", "aria-label": question.column, tabindex: -1, onfocusin: () => this.#setActive(index) },
        createElement(
          "header",
          {},
          createElement("h3", {}, formatName(question.title)),
          question.description && createElement("p.muted", {}, question.description),
        ),
        createElement(isDescribed ? "div.options.described" : "div.options", {}, buttons),
      );
      children.push(element);
      return { ...question, names: options.map((option) => option.name), buttons, element };
    });
    this.element = createElement("div.questions", {}, children);
  }

  get answeredCount() {
    return this.#questions.filter((question) => this.#answers.get(question.column)).length;
  }

  /** Display `answers`, an object by column. */
  setAnswers(answers) {
    this.#answers = new Map(Object.entries(answers));
    for (const question of this.#questions) this.#updateButtons(question);
  }

  focusFirstUnanswered() {
    this.element.scrollTop = 0;
    this.#focusQuestion(this.#questions.findIndex((question) => !this.#answers.get(question.column)));
  }

  /** Handle `key`, and return whether it belongs to the form. */
  handleKey(key, isRepeat) {
    const index = this.#activeIndex;
    const { names, column, is_binary: isBinary } = this.#questions[index];
    const selected = names.indexOf(this.#answers.get(column));
    const shortcuts = { 0: names.at(-1), "?": names.at(-1), ...(isBinary && { y: names[0], n: names[1] }) };
    const answer = shortcuts[key] ?? names.slice(0, -1)[Number(key) - 1];
    if (answer) {
      if (isRepeat) return true;
      this.#setAnswer(index, answer);
      this.#focusQuestion(index + 1);
    } else if (key === "arrowdown") this.#focusQuestion(index + 1);
    else if (key === "arrowup") this.#focusQuestion(index - 1);
    else if (key === "arrowright") this.#setAnswer(index, names[(selected + 1) % names.length]);
    else if (key === "arrowleft") this.#setAnswer(index, names.at(Math.max(selected, 0) - 1));
    else if (key === "backspace" || key === "delete") this.#setAnswer(index, "");
    else return false;
    return true;
  }

  #createButton(questionIndex, { name, description, label, key }, optionIndex) {
    const shortcut = key ?? (optionIndex < DIGIT_KEY_COUNT && String(optionIndex + 1));
    const onclick = () => {
      this.#setAnswer(questionIndex, name);
      this.#focusQuestion(questionIndex + 1, false); // scrolling would move the next target under the pointer
    };
    return createElement(
      label ? "button.option.uncertain" : "button.option",
      { onclick, onmousedown: keepFocus },
      shortcut && createElement("kbd", { "aria-hidden": "true" }, shortcut),
      createElement("span", {}, label ?? formatName(name), description && createElement("small", {}, description)),
    );
  }

  #setAnswer(index, answer) {
    const question = this.#questions[index];
    this.#answers.set(question.column, answer);
    this.#updateButtons(question);
    this.#onAnswer(question.column, answer);
  }

  #updateButtons({ buttons, names, column }) {
    buttons.forEach((button, index) => (button.ariaPressed = names[index] === this.#answers.get(column)));
  }

  #setActive(index) {
    this.#questions[this.#activeIndex].element.classList.remove("active");
    this.#questions[index].element.classList.add("active");
    this.#activeIndex = index;
  }

  #focusQuestion(index, shouldScroll = true) {
    this.#setActive(Math.min(Math.max(index, 0), this.#questions.length - 1));
    const { element } = this.#questions[this.#activeIndex];
    element.focus({ preventScroll: true });
    if (shouldScroll) element.scrollIntoView({ block: "nearest" });
  }
}

function formatName(name) {
  return name.replaceAll("_", " ");
}

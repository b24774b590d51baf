// What only the page of `yett watch --web` does: it polls its server, and answers questions.
import {byId, button, counted, element, formatCount, plain} from "./format.js";
import {loadRecord, record} from "./record.js";

const POLL_MS = 500;
const ARMING_MS = 600; // A button that has just appeared or moved takes no click for this long.
const ANSWER_LABELS = new Map([
  ["once", "Allow once"], ["run", "Allow for this run"], ["always", "Always allow"],
  ["no", "Refuse"],
]);

// The registry's {state, command, note} of each sandbox, by id.
export const liveStates = new Map();
const cards = new Map(); // By sandbox and question.

async function sendAnswer(card, {sandbox, id}, answer) {
  const outcome = card.querySelector(".outcome");
  try {
    const query = new URLSearchParams({sandbox, id, answer});
    const reply = await fetch(`answer?${query}`, {method: "POST"});
    outcome.textContent = reply.ok ? "Answered." : await reply.text();
  } catch {
    outcome.textContent = "yett watch cannot be reached, so nothing was answered.";
  }
}

function questionCard(question) {
  const card = element("article", "question",
    element("p", "", element("span", "tag", plain(question.name)), "asks to reach ",
      element("strong", "name", plain(question.host))),
    element("p", "name request", plain(question.request)),
    question.answers.includes("run") && element("p", "note",
      "Allowing it more than once adds the rule ", element("span", "name", plain(question.rule))),
    element("p", "note waiting"));
  const buttons = question.answers.filter(answer => ANSWER_LABELS.has(answer)).map(answer =>
    button(`answer-${answer}`, ANSWER_LABELS.get(answer),
      () => sendAnswer(card, question, answer)));
  card.append(element("fieldset", "bar", ...buttons), element("p", "outcome"));
  return card;
}

// A sandbox decides when its questions come and go, and could so put another one under a click.
function armIfMoved(card) {
  const buttons = card.querySelector("fieldset");
  const top = String(byId("asked").offsetTop + buttons.offsetTop);
  if (card.dataset.top === top) return;
  card.dataset.top = top;
  buttons.disabled = true;
  clearTimeout(card.arming);
  card.arming = setTimeout(() => { buttons.disabled = false; }, ARMING_MS);
}

function drawQuestions(questions, total) {
  const open = new Map(questions.map(question => [`${question.sandbox} ${question.id}`, question]));
  for (const [key, card] of cards) {
    if (open.has(key)) continue;
    card.remove();
    cards.delete(key);
  }
  for (const [key, question] of open) {
    if (!cards.has(key)) cards.set(key, byId("asked").appendChild(questionCard(question)));
    cards.get(key).querySelector(".waiting").textContent =
      `${counted(question.count, "request")} waiting · ` +
      `will be refused in ${question.seconds_left} s`;
  }
  byId("questions").hidden = !open.size;
  byId("questions").querySelector("h2 small").textContent = formatCount(total);
  document.title = (total ? `(${total}) ` : "") + document.title.replace(/^\(\d+\) /, "");
  cards.forEach(armIfMoved);
}

// Calls `redraw` whenever the record or a sandbox's state has changed.
export async function followServer(redraw) {
  byId("live").hidden = false;
  for (let before = ""; ;) {
    const data = await fetch(`data?since=${record.events}`).then(reply => reply.json())
      .catch(() => null);
    if (!data) break;
    const now = JSON.stringify([data.events ?? record.events, data.state.sandboxes]);
    if (data.rows) loadRecord(data);
    liveStates.clear();
    for (const sandbox of data.state.sandboxes) liveStates.set(sandbox.id, sandbox);
    if (now !== before) redraw();
    before = now;
    drawQuestions(data.state.questions, data.state.question_count);
    await new Promise(resolve => { setTimeout(resolve, POLL_MS); });
  }
  drawQuestions([], 0);
  byId("live").textContent = "yett watch has ended";
  byId("live").className = "alarm";
}

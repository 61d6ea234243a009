"use strict";
// Names and reasons come from users and nodes, so they only ever become text nodes.
const POLL_MS = 5000, FIRST_ROWS = 50, SHOWN_DECISIONS = 5;
const STATE_ORDER = ["cut off", "missing", "draining", "booting", "busy", "idle", "ended"];
const stateClass = (state) => (state === "cut off" ? "missing" : state);
const expanded = new Set();
let figures = null, serverProblem = "", clockOffset = 0;

const now = () => Date.now() / 1000 + clockOffset;
const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString();
const dollars = (amount) => amount === null ? "unknown" : "$" + amount.toFixed(amount > 0 && amount < 1 ? 3 : 2);
const cost = (amount, isBound) => (isBound && amount !== null ? "≤ " : "") + dollars(amount);

function duration(seconds) {
  const s = Math.max(0, Math.round(seconds)), m = Math.floor(s / 60), h = Math.floor(m / 60);
  return h >= 24 ? `${Math.floor(h / 24)}d ${h % 24}h` : h ? `${h}h ${m % 60}m` : m ? `${m}m ${s % 60}s` : `${s}s`;
}

function el(spec, ...children) {
  const [tag, ...classes] = spec.split("."), node = document.createElement(tag);
  node.classList.add(...classes);
  for (const child of children.flat()) node.append(child);
  return node;
}

function svg(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

function chart(history) {
  if (!history.length) return [el("p.note", "No figures yet.")];
  const first = history[0][0], last = history.at(-1), span = Math.max(1, last[0] - first);
  const top = Math.max(1, ...history.flatMap((point) => point.slice(1)));
  const series = [["nodes", "nodes"], ["busy", "running jobs"], ["idle", "waiting jobs"]];
  const plot = svg("svg", {viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": "Nodes and jobs over time"});
  series.forEach(([kind], at) => plot.append(svg("polyline", {
    class: kind, points: history.map((point) => `${100 * (point[0] - first) / span},${100 - 100 * point[at + 1] / top}`).join(" "),
  })));
  return [
    el("div.heading", el("h2", "Nodes and jobs"), series.map(([kind, label], at) => el(`span.${kind}`, `${last[at + 1]} ${label}`)),
      el("span.note", `scale: 0 to ${top}`)),
    plot,
    el("div.axis", el("span", clock(first)), el("span", clock(last[0]))),
  ];
}

function nodeRow(node) {
  const lease = el("td", "–");
  if (node.lease_left_s === null) lease.textContent = "never";
  else if (node.state !== "ended") lease.dataset.until = figures.as_of + node.lease_left_s;
  return el("tr", el("td", node.id), el("td", node.type + (node.spot ? " spot" : "")), el(`td.${stateClass(node.state)}`, node.state),
    el("td", node.jobs), lease, el("td", cost(node.cost, node.cost_is_upper_bound)), el("td", node.reason));
}

function nodeTable(annex) {
  if (!annex.nodes.length) return [];
  const nodes = [...annex.nodes].sort((a, b) => STATE_ORDER.indexOf(a.state) - STATE_ORDER.indexOf(b.state));
  const shown = expanded.has(annex.name) ? nodes : nodes.slice(0, FIRST_ROWS);
  const header = el("tr", ["Instance", "Type", "State", "Jobs", "Lease left", "Cost", "Reason"].map((text) => el("th", text)));
  const more = el("button", `Show all ${nodes.length} nodes`);
  more.onclick = () => { expanded.add(annex.name); render(); };
  return [el("table", header, shown.map(nodeRow)), ...(shown.length < nodes.length ? [more] : [])];
}

function autoscaler(scaler) {
  if (!scaler) return [];
  const looked = scaler.looked_at ? `last looked at ${clock(scaler.looked_at)}` : "has not looked yet";
  const waits = Object.entries(scaler.waiting).map(([reason, count]) => el("li", `${count} job(s) wait: ${reason}`));
  const decisions = scaler.decisions.slice(-SHOWN_DECISIONS).reverse().map(([at, text]) => el("li", el("span.note", clock(at) + " "), text));
  const problem = scaler.problem ? [el("li", `It cannot launch: ${scaler.problem}`)] : [];
  return [el("h3", `Autoscaler, ${scaler.state}, ${looked}`), el("ul", problem, waits, decisions)];
}

function annexCard(annex) {
  const {budget, period, spent, spent_is_upper_bound: isBound, reserved, left} = annex.standing;
  const facts = {
    "Running jobs": annex.running,
    "Waiting jobs": figures.waiting ? `${annex.waiting} + ${figures.waiting} for any annex` : annex.waiting,
    "Cost an hour": dollars(annex.hourly_cost),
    [period ? `Spent this ${period}` : "Spent"]:
      budget === null ? cost(annex.spent, annex.spent_is_upper_bound) : `${cost(spent, isBound)} of ${dollars(budget)}`,
    "Reserved": dollars(reserved),
    "Left": budget === null ? "no budget" : dollars(left),
    "Paid time that ran jobs": annex.used_share === null ? "–" : `${Math.round(100 * annex.used_share)}%`,
  };
  const states = Object.entries(annex.states).filter(([, count]) => count).map(([state, count]) => el(`span.${stateClass(state)}`, `${count} ${state}`));
  return el("section", el("div.heading", el("h2", annex.name), states),
    el("dl", Object.entries(facts).map(([name, value]) => el("div", el("dt", name), el("dd", value)))),
    nodeTable(annex), autoscaler(annex.autoscaler), el("h3", "To extend or stop it"), annex.commands.map((text) => el("code", text)));
}

function tick() {
  for (const cell of document.querySelectorAll("[data-until]")) cell.textContent = duration(cell.dataset.until - now());
  if (figures?.as_of) document.getElementById("age").textContent = `Figures from ${duration(now() - figures.as_of)} ago`;
}

function render() {
  const problems = [serverProblem, ...(figures?.problems ?? [])].filter(Boolean);
  document.getElementById("problems").replaceChildren(...problems.map((text) => el("p", text)));
  if (!figures) return;
  document.getElementById("where").textContent = `${figures.user} · pool ${figures.pool} · ${figures.region}`;
  document.getElementById("chart").replaceChildren(...chart(figures.history));
  const none = el("section", "No annex yet. Start one:", el("code", "condor_cloud create NAME --count 1"));
  document.getElementById("annexes").replaceChildren(...(figures.annexes.length || !figures.as_of ? figures.annexes.map(annexCard) : [none]));
  tick();
}

async function poll() {
  try {
    const reply = await fetch("/data" + location.search);
    if (!reply.ok) throw new Error(await reply.text());
    clockOffset = Date.parse(reply.headers.get("Date")) / 1000 - Date.now() / 1000;
    figures = await reply.json();
    serverProblem = "";
  } catch (error) {
    serverProblem = `condor_cloud web does not answer. ${error.message}`;
  }
  // Redrawing would take away a command that is being copied.
  if (document.getSelection().isCollapsed) render();
  setTimeout(poll, POLL_MS);
}

poll();
setInterval(tick, 1000);

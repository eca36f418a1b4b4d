// The page's state, its requests to the server, and its event handlers.
const HISTORY_OPERATIONS = ["undo", "redo"];
const DEFAULT_STEP_S = 0.25;

// The last response of `serialize_state`.
let state = null;
let isSeeking = false;
// Each playback has its own token, so a loop that was paused ends even if playback has restarted since.
let playbackToken = null;
let selectedControlIndex = 0;
// The user's action index for each control. An action persists until the user changes it.
let manualActions = null;
let requestQueue = Promise.resolve();
const restoredAgent = sessionStorage.getItem("agent");

const map = new SceneMap((agentId) => runCommand("pause", { agent: state.layout.agents[agentId] }));
const recordings = new RecordingList();
const editor = new RuleEditor((rule) => sendRequest("preview", rule), renderInstruments);
const gauges = config.gauges.map((gauge) => new Gauge(gauge, handleGaugeClick));
const controlRows = config.controls.map((control, index) =>
  new ControlRow(control, () => selectControl(index), (action) => handleActionClick(index, action)));

function isManualMode() {
  return $("control-mode").value === "manual";
}

function isEditing() {
  return !$("editor").hidden;
}

// Resolves to the response, or to null after an error. Requests are serialized, so responses arrive in order.
function sendRequest(path, fields = {}) {
  const body = JSON.stringify({
    agent: state?.agent ?? restoredAgent,
    displayed_frame: state && [state.episode_index, state.step_index],
    ...fields,
  });
  requestQueue = requestQueue.then(async () => {
    try {
      const response = await fetch(path, { method: "POST", body });
      if (!response.ok) throw new Error(await response.text());
      if (path !== "preview") $("error").textContent = "";
      return await response.json();
    } catch (error) {
      $("error").textContent = error instanceof TypeError ? "The server has stopped." : error.message;
      return null;
    }
  });
  return requestQueue;
}

function setPlaybackToken(token) {
  playbackToken = token;
  $("play").textContent = token ? "Pause" : "Play";
  document.body.classList.toggle("running", Boolean(token));
}

// Stops playback, sends a command, and renders the resulting state.
async function runCommand(path, fields) {
  setPlaybackToken(null);
  renderState(await sendRequest(path, fields));
}

async function selectControl(index) {
  selectedControlIndex = index;
  await runCommand("pause");
}

function getActiveManualActions() {
  return isManualMode() ? manualActions : null;
}

function setManualAction(controlIndex, action) {
  if (!manualActions) return;
  manualActions[controlIndex] = clamp(action, 0, config.controls[controlIndex].labels.length - 1);
  renderInstruments();
}

function handleGaugeClick(attribute) {
  if (isEditing()) editor.cycleConditions(attribute);
}

async function handleActionClick(controlIndex, action) {
  if (isManualMode()) {
    setManualAction(controlIndex, action);
    return;
  }
  await selectControl(controlIndex);
  if (isEditing()) editor.setConclusion(action);
}

function renderInstruments() {
  for (const gauge of gauges) {
    const value = state.case[attributeColumns.get(gauge.attribute)];
    const referenceValue = isEditing() ? editor.getReferenceValue(gauge.attribute) : undefined;
    gauge.render(value, referenceValue, isEditing() && editor.hasCondition(gauge.attribute));
  }
  controlRows.forEach((row, index) => {
    // After the episode's last step there is no decision.
    const control = state.decision?.controls[index];
    const action = control && isManualMode() ? manualActions[index] : control?.action;
    row.render(action, control?.sentence ?? "", isEditing() && index === selectedControlIndex);
  });
}

function renderStatus() {
  const { decision, study } = state;
  const isMultiAgent = state.layout.agents.length > 1;
  const outcomes = Object.entries(state.outcomes).map(([agent, outcome]) => `${agent}: ${outcome.replace("_", " ")}.`);
  const legendEntries = config.action_marks.map((mark, action) => `${mark}: ${config.action_names[action]}`);
  $("legend").textContent = isMultiAgent ? legendEntries.join(", ") : "";
  $("episode").textContent = `Episode ${state.episode_index}`;
  $("outcome").textContent = outcomes.join(" ");
  $("selected-agent").textContent = isMultiAgent && decision ? `${state.agent} (click another on the map)` : "";
  $("timeline").max = state.last_step_index;
  if (!isSeeking) $("timeline").value = state.step_index;
  for (const operation of HISTORY_OPERATIONS) {
    $(operation).disabled = !state[operation];
    $(`${operation}-description`).textContent = state[operation]?.description ?? "";
  }
  $("play").disabled = !decision;
  $("step").disabled = !decision;
  $("message").textContent = state.message ?? "";
  $("study").textContent = `Rules: ${state.rule_count}. Added by hand: ${study.rules_added}. `
    + `Learned: ${study.rules_learned}, in ${study.learning_runs} runs. Interruptions: ${study.interruptions}. `
    + `Time: ${Math.round(study.running_s)} s running, ${Math.round(study.paused_s)} s paused.`;
}

function renderState(newState) {
  if (!newState) return;
  // The layout is compared too, because the server may have been restarted with another scenario.
  if (JSON.stringify(newState.layout) !== JSON.stringify(state?.layout)) map.setLayout(newState.layout);
  if (newState.episode_index !== state?.episode_index) manualActions = null;
  state = newState;
  const { decision } = state;
  if (state.agent) sessionStorage.setItem("agent", state.agent);
  // Manual control starts from the policy's current actions.
  if (decision && !getActiveManualActions()) manualActions = decision.controls.map((control) => control.action);
  renderMap(state, map);
  renderStatus();
  $("editor").hidden = Boolean(playbackToken) || !decision;
  if (isEditing()) editor.open(state, selectedControlIndex);
  else $("tree").replaceChildren();
  renderInstruments();
  renderProfile(state);
  recordings.render(state.recordings);
}

// Follows the slider while it moves, with one request at a time.
async function seekToSlider() {
  if (isSeeking) return;
  isSeeking = true;
  let stepIndex;
  do {
    stepIndex = $("timeline").valueAsNumber;
    await runCommand("seek", { step_index: stepIndex });
  } while (stepIndex !== $("timeline").valueAsNumber);
  isSeeking = false;
}

// Advances once per step duration, until the user pauses, the episode ends or the user's agent finishes.
async function runPlayback() {
  const token = {};
  setPlaybackToken(token);
  while (playbackToken === token) {
    const deadlineMs = performance.now() + 1000 * (config.step_s ?? DEFAULT_STEP_S);
    const agent = state?.agent;
    const fields = { steps: Number($("speed").value), manual_actions: getActiveManualActions() };
    const newState = await sendRequest("play", fields);
    if (playbackToken !== token) return;
    if (!newState?.decision || (isManualMode() && newState.agent !== agent)) setPlaybackToken(null);
    renderState(newState);
    await sleep(deadlineMs - performance.now());
  }
}

function handleKeyDown(event) {
  if (event.repeat && event.key === "Enter") event.preventDefault();
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  // The slider has no use for Space or for letters, so they still work after a rewind.
  if (event.target.matches("input, select") && (event.target !== $("timeline") || event.key.length > 1)) return;
  if (event.key === " " && (playbackToken || !event.target.matches("button"))) {
    event.preventDefault();
    event.target.blur();
    if (!event.repeat) $("play").click();
  }
  if (!getActiveManualActions()) return;
  config.controls.forEach((control, controlIndex) => {
    // A control's first key decrements its action index, and its second key increments it.
    const keyIndex = (control.keys ?? []).findIndex((key) => key.toLowerCase() === event.key.toLowerCase());
    if (keyIndex < 0) return;
    event.preventDefault();
    // A key that is held repeats, which would move the control to its limit.
    if (!event.repeat) setManualAction(controlIndex, manualActions[controlIndex] + (keyIndex ? 1 : -1));
  });
}

bindSingleClick($("play"), () => (playbackToken ? runCommand("pause") : runPlayback()));
$("step").onclick = () => runCommand("step", { manual_actions: getActiveManualActions() });
bindSingleClick($("next"), () => runCommand("next"));
for (const operation of HISTORY_OPERATIONS) {
  bindSingleClick($(operation), () => runCommand(operation, { change_id: state[operation].change_id }));
}
bindSingleClick($("add"), () => runCommand("add", editor.rule));
$("timeline").onpointerdown = () => {
  if (playbackToken) runCommand("pause");
};
$("timeline").oninput = seekToSlider;
// After a drag, the arrow keys belong to the controls again.
$("timeline").onpointerup = () => {
  if (isManualMode()) $("timeline").blur();
};
window.onresize = () => state && renderProfile(state);
$("profile").onclick = (event) => runCommand("seek", { step_index: getClickedStepIndex(event, state) });
$("control-mode").onchange = () => {
  if (isManualMode()) $("speed").value = 1;
  $("control-mode").blur();
  renderInstruments();
};
$("speed").onchange = () => $("speed").blur();
$("draw").onclick = async () => {
  const response = await sendRequest("tree", { control: editor.control.name });
  if (!response) return;
  $("tree").replaceChildren(createElement("img", { src: response.image, alt: "The knowledge base as a tree" }));
};
bindSingleClick($("learn"), () => runCommand("learn", {
  method: $("method").value,
  recordings: recordings.selectedNames,
}));
bindSingleClick($("copy"), () => runCommand("copy", {
  source: $("source").value,
  target: $("target").value,
  // The first option is "every control".
  control: config.controls[$("copy-control").selectedIndex - 1]?.name ?? null,
  include_rules: $("copy-content").value === "rules",
}));

// A button keeps the focus after a mouse click, so Space would activate it again instead of playing or pausing.
// `detail` is 0 for keyboard activation, which keeps the focus.
document.addEventListener("click", (event) => {
  if (event.detail) event.target.closest("button")?.blur();
});
document.addEventListener("keydown", handleKeyDown);

$("gauges").append(...gauges.map((gauge) => gauge.node));
$("control-rows").append(...controlRows.map((row) => row.node));
$("copy-control").append(...createOptions(["every control", ...config.controls.map((control) => control.name)]));
for (const id of ["source", "target"]) $(id).append(...createOptions(config.stages?.labels ?? []));
runCommand("pause");

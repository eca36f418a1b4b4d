// The marks of the timeline, and the lists of events and advisories.
const INCIDENT_KINDS = ["failure", "close call"];
const MARK_HEIGHT = 24;
const MAX_STACKED_ADVISORIES = 4;

function formatAgent(name) {
  return name.replaceAll("_", " ");
}

function formatParties(event) {
  return event.parties.map(formatAgent).join(" and ");
}

function formatEvent(event) {
  return `${event.title}: ${formatParties(event)}`;
}

function getKindClass(event) {
  return event.kind.replace(" ", "-");
}

class Timeline {
  // `onEvent` receives an event and the step to show. `onAdvisory` receives an entry of the outline's `advisories`.
  constructor(source, onEvent, onAdvisory) {
    this.source = source;
    this.onEvent = onEvent;
    this.onAdvisory = onAdvisory;
    this.events = null;
    $("events-tab").onclick = () => this.showList("events");
    $("advisories-tab").onclick = () => this.showList("advisories");
  }

  // Without a neutral action, the marks are mere changes of action, which do not stand out.
  get advisoryClassName() {
    return this.outline.has_neutral_action ? "advised" : "changed";
  }

  showList(name) {
    for (const listName of ["events", "advisories"]) {
      $(listName).hidden = listName !== name;
      $(`${listName}-tab`).setAttribute("aria-pressed", listName === name);
    }
    this.scrollToCurrentAdvisory();
  }

  setOutline(outline, episodeKey) {
    const isFirst = !this.outline;
    const events = this.source.getEvents(outline);
    const { first_step: firstStep, last_step: lastStep, advisories, layout } = outline;
    this.outline = outline;
    this.markedAgentId = undefined;
    this.currentAdvisoryIndex = undefined;
    Object.assign($("time"), { min: firstStep, max: lastStep });
    $("advisory-marks").setAttribute("viewBox", `${firstStep} 0 ${Math.max(lastStep - firstStep, 1)} ${MARK_HEIGHT}`);
    const incidents = events.filter((event) => event.episode_key === episodeKey && INCIDENT_KINDS.includes(event.kind));
    $("event-marks").replaceChildren(...incidents.toReversed().map((event) => this.createEventMark(event)));
    if (events !== this.events) this.renderEvents(events);
    const noun = outline.has_neutral_action ? "Advisories" : "Changes of action";
    const rows = advisories.map((advisory) => {
      const { agent_id: agentId, text, is_override: isOverride, first_step: step } = advisory;
      const cells = [
        createElement("span", {}, `${formatAgent(layout.agents[agentId])}: ${text}${isOverride ? " (shield)" : ""} `),
        createElement("small", {}, `step ${step}`),
      ];
      return this.createRow(isOverride ? "overridden" : this.advisoryClassName, cells, () => this.onAdvisory(advisory));
    });
    $("advisories").replaceChildren(...(rows.length ? rows : [createElement("p", {}, "None in this episode.")]));
    $("advisories-tab").textContent = `${noun} (${rows.length})`;
    if (isFirst) this.showList(events.length ? "events" : "advisories");
  }

  renderEvents(events) {
    this.events = events;
    const rows = events.map((event) => {
      const episodeLabel = this.source.episodeLabels?.[event.episode_key].split(",")[0].toLowerCase();
      const location = `${episodeLabel ? `${episodeLabel}, ` : ""}step ${event.step}`;
      const details = [formatParties(event), location].map((text) => createElement("span", {}, `${text} `));
      const cell = createElement("span", {}, `${event.title} `, createElement("small", {}, ...details));
      return this.createRow(getKindClass(event), [cell], () => this.onEvent(event, event.decided));
    });
    const emptyText = createElement("p", {}, "No failure or close call in this episode.");
    $("events").replaceChildren(...(rows.length ? rows : [emptyText]));
    $("events-tab").textContent = `Events (${rows.length})`;
  }

  createRow(className, cells, onClick) {
    const row = createElement("button", { class: className }, ...cells);
    row.onclick = onClick;
    return row;
  }

  // The event list has the same commands, so the Tab key skips the marks.
  createEventMark(event) {
    const { first_step: firstStep, last_step: lastStep } = this.outline;
    const title = `${formatEvent(event)}, step ${event.step}`;
    const mark = createElement("button", { class: getKindClass(event), title, "aria-label": title, tabindex: -1 });
    mark.style.left = `${100 * (event.step - firstStep) / Math.max(lastStep - firstStep, 1)}%`;
    mark.onclick = () => this.onEvent(event, event.step);
    return mark;
  }

  // A bar's height is the number of agents with an advisory. The lowest row has those of the selected agent.
  renderAdvisoryMarks(agentId) {
    const createBars = (className, advisories, bottom, unitHeight) => {
      const counts = new Map();
      for (const { first_step: firstStep, last_step: lastStep } of advisories) {
        for (let step = firstStep; step <= lastStep; step++) counts.set(step, (counts.get(step) ?? 0) + 1);
      }
      const bars = [...counts].map(([step, count]) =>
        `M${step - 0.5} ${bottom}h1v${-unitHeight * (1 + Math.min(count, MAX_STACKED_ADVISORIES))}h-1z`);
      return createSvgElement("path", { class: className, d: bars.join("") });
    };
    const { advisories, layout } = this.outline;
    const isSelected = (advisory) => layout.agents.length > 1 && advisory.agent_id === agentId;
    $("advisory-marks").replaceChildren(
      createBars(this.advisoryClassName, advisories, 17, 3.3),
      createBars("overridden", advisories.filter((advisory) => advisory.is_override), 17, 3.3),
      createBars("selected", advisories.filter(isSelected), MARK_HEIGHT, 2.5),
    );
    this.markedAgentId = agentId;
  }

  render({ step, agentId, event }) {
    const { advisories } = this.outline;
    $("time").value = step;
    if (agentId !== this.markedAgentId) this.renderAdvisoryMarks(agentId);
    this.events.forEach((listed, index) => $("events").children[index].setAttribute("aria-pressed", listed === event));
    const isCurrent = (advisory) => advisory.first_step <= step && step <= advisory.last_step;
    const selectedIndex = advisories.findIndex((advisory) => isCurrent(advisory) && advisory.agent_id === agentId);
    const index = selectedIndex >= 0 ? selectedIndex : advisories.findLastIndex(({ first_step }) => first_step <= step);
    $("advisories").querySelector("[aria-pressed]")?.removeAttribute("aria-pressed");
    if (selectedIndex >= 0) $("advisories").children[index].setAttribute("aria-pressed", true);
    if (index === this.currentAdvisoryIndex) return;
    this.currentAdvisoryIndex = index;
    // A list must not move under the pointer.
    if (!$("advisories").matches(":hover")) this.scrollToCurrentAdvisory();
  }

  scrollToCurrentAdvisory() {
    const list = $("advisories");
    const row = list.children[this.currentAdvisoryIndex];
    list.scrollTop = row ? row.offsetTop - (list.clientHeight - row.offsetHeight) / 2 : 0;
  }
}

// The viewer's state. The map, the explanation and the timeline are rendered together from one frame.
const STEPS_PER_SECOND = 5;
const MAX_FRAMES_PER_SECOND = 20;
// During playback an advisory stays on the map for this long after its last step.
const ADVISORY_PERSISTENCE_S = 2;
const MAX_PERSISTENCE_STEPS = 20;
// With more text than this, the map marks the advisories of unselected agents by color alone.
const MAX_TAG_CHARACTERS = 120;
const STATE_LABELS = { advised: "advisory", overridden: "shield", cause: "cause", close: "close call" };

class Viewer {
  // `source` is a `ReplaySource` or a `LiveSource`.
  constructor(source) {
    this.source = source;
    // The position that was last requested: {episodeKey, step, agentId, event}.
    this.target = { episodeKey: 0, step: 0, agentId: null, event: null };
    // The position that is displayed, with its `outline` and `frame`.
    this.view = null;
    this.requestCount = 0;
    // A response to this request or to an earlier one is stale.
    this.settledRequestId = 0;
    this.playbackToken = null;
    this.isPrefetching = false;
    const openEvent = (event, step) => this.openEvent(event, step);
    this.map = new SceneMap((agentId) => this.selectAgent(agentId));
    this.card = new AgentCard(source, openEvent);
    this.timeline = new Timeline(source, openEvent, (advisory) => this.openAdvisory(advisory));
  }

  async start() {
    const [firstEvent] = this.source.events ?? [];
    const isRestored = await this.restoreLocation();
    if (!isRestored) await (firstEvent ? this.openEvent(firstEvent, firstEvent.decided) : this.goTo({}));
    if (this.view) bindControls(this);
  }

  // The fragment is "event-K" in an offline page, and "EPISODE:STEP" with an optional ":AGENT_ID" in the live page.
  async restoreLocation() {
    const event = this.source.events?.[location.hash.match(/^#event-(\d+)$/)?.[1]];
    if (event) {
      $("viewer").scrollIntoView({ block: "nearest" });
      $("viewer").focus({ preventScroll: true });
      return this.openEvent(event, event.decided);
    }
    const match = this.source.isLive && location.hash.match(/^#(\d{1,4}):(\d{1,5})(?::(\d+))?$/);
    if (!match) return false;
    const [, episodeKey, step, agentId] = match.map((text) => (text === undefined ? null : Number(text)));
    return this.goTo({ episodeKey, step, agentId, event: null });
  }

  // Loads and shows a position. Resolves to false if that fails.
  async loadPosition(changes) {
    const target = { ...this.target, ...changes };
    const requestId = ++this.requestCount;
    this.target = target;
    try {
      const outline = await this.source.loadOutline(target.episodeKey, Math.max(target.step, 0));
      target.step = clamp(target.step, outline.first_step, outline.last_step);
      const frame = await this.source.loadFrame(target.episodeKey, target.step);
      if (requestId > this.settledRequestId) {
        this.settledRequestId = requestId;
        $("error").textContent = "";
        const { length: agentCount } = outline.layout.agents;
        if (agentCount === 1) target.agentId = 0;
        else if (target.agentId >= agentCount) target.agentId = null;
        this.render({ ...target, outline, frame });
      }
      return true;
    } catch (error) {
      $("error").textContent = error.message;
      this.stay({});
      return false;
    }
  }

  // Stops playback, discards pending responses, and keeps the displayed step.
  stay(changes) {
    this.setPlaybackToken(null);
    if (!this.view) return;
    this.settledRequestId = this.requestCount;
    const { outline, frame, ...position } = { ...this.view, ...changes };
    this.target = position;
    this.render({ ...position, outline, frame });
  }

  goTo(changes) {
    if (this.playbackToken) this.stay({});
    return this.loadPosition(changes);
  }

  selectAgent(agentId) {
    const { event, outline } = this.view;
    const isParty = event?.agent_id === agentId || event?.parties.includes(outline.layout.agents[agentId]);
    this.stay({ agentId, event: isParty ? event : null });
    this.map.revealAgent(agentId);
  }

  selectAdjacentAgent(direction) {
    const agentIds = Object.keys(this.view.frame.agents).map(Number);
    const index = agentIds.indexOf(this.view.agentId);
    this.selectAgent(agentIds.at(index < 0 ? Math.min(direction, 0) : (index + direction) % agentIds.length));
  }

  async openEvent(event, step) {
    const isLoaded = await this.goTo({ episodeKey: event.episode_key, step, agentId: event.agent_id, event });
    this.map.revealAgent(event.agent_id);
    return isLoaded;
  }

  async openAdvisory({ first_step: step, agent_id: agentId }) {
    await this.goTo({ step, agentId, event: null });
    this.map.revealAgent(agentId);
  }

  openEpisode(episodeKey) {
    return this.goTo({ episodeKey, step: 0, agentId: null, event: null });
  }

  // Returns the nearest advisory after or before the target. Those that start at the same step are in order of agent.
  findAdjacentAdvisory(direction) {
    const { advisories } = this.view.outline;
    const { step, agentId } = this.target;
    const index = advisories.findIndex((advisory) => advisory.first_step === step && advisory.agent_id === agentId);
    if (index >= 0) return advisories[index + direction];
    return direction > 0
      ? advisories.find((advisory) => advisory.first_step >= step)
      : advisories.findLast((advisory) => advisory.first_step < step);
  }

  get stepsPerSecond() {
    return STEPS_PER_SECOND * Number($("speed").value);
  }

  get isAtEnd() {
    const { outline, step } = this.view;
    return step === outline.last_step && outline.is_complete !== false;
  }

  // Each playback has its own token, so a loop that was paused ends even if playback has restarted since.
  setPlaybackToken(token) {
    this.playbackToken = token;
    $("play").textContent = token ? "Pause" : "Play";
  }

  async togglePlayback() {
    if (this.playbackToken) {
      this.stay({});
      return;
    }
    const token = {};
    let step = this.isAtEnd ? this.view.outline.first_step : this.target.step + 1;
    this.setPlaybackToken(token);
    while (this.playbackToken === token) {
      const stride = Math.ceil(this.stepsPerSecond / MAX_FRAMES_PER_SECOND);
      const deadlineMs = performance.now() + 1000 * stride / this.stepsPerSecond;
      await this.loadPosition({ step });
      if (this.playbackToken === token && this.isAtEnd) this.stay({});
      step += stride;
      await sleep(deadlineMs - performance.now());
    }
  }

  render(view) {
    const { episodeKey, outline, frame, step, agentId } = view;
    if (episodeKey !== this.view?.episodeKey) this.map.setLayout(outline.layout);
    if (outline !== this.view?.outline) this.setOutline(view);
    this.view = view;
    // While the user reads one explanation, the advisories of other agents are subdued.
    $("viewer").classList.toggle("inspecting", agentId in frame.agents && !this.playbackToken);
    this.map.render(frame, { overlay: frame.agents[agentId]?.shapes, styles: this.getAgentStyles() });
    this.card.render(view, Boolean(this.playbackToken));
    this.timeline.render(view);
    const endText = outline.is_truncated ? " The simulation stops here, at its limit." : " End of the episode.";
    const isLastStep = this.isAtEnd && this.source.isLive;
    $("caption").textContent = `Step ${step}: ${frame.caption}${isLastStep ? `.${endText}` : ""}`;
    for (const [id, direction] of [["previous-advisory", -1], ["next-advisory", 1]]) {
      $(id).setAttribute("aria-disabled", !this.findAdjacentAdvisory(direction));
    }
    if (this.source.isLive) this.saveLocation();
    this.prefetchOutline();
  }

  setOutline({ episodeKey, outline, frame }) {
    const labels = this.source.episodeLabels
      ?? Array.from({ length: episodeKey + 1 }, (_, index) => `Episode ${index}`);
    $("episode").append(...labels.slice($("episode").length).map((label) => new Option(label)));
    $("episode").selectedIndex = episodeKey;
    $("next-episode").setAttribute("aria-disabled", episodeKey + 1 === this.source.episodeLabels?.length);
    $("next-advisory").textContent = outline.has_neutral_action ? "Next advisory" : "Next change";
    this.timeline.setOutline(outline, episodeKey);
    this.renderLegend(outline, frame);
  }

  // Browsers limit the rate of history updates, so only a position that the user stays at is saved.
  saveLocation() {
    const { episodeKey, step, agentId } = this.view;
    clearTimeout(this.locationTimer);
    this.locationTimer = setTimeout(() => {
      history.replaceState(null, "", `#${episodeKey}:${step}${agentId === null ? "" : `:${agentId}`}`);
    }, 300);
  }

  // A live episode is simulated ahead of the displayed step, which extends the timeline.
  async prefetchOutline() {
    const { episodeKey, outline, step } = this.view;
    const prefetchStep = this.source.getPrefetchStep(outline, step);
    if (prefetchStep === null || this.isPrefetching) return;
    this.isPrefetching = true;
    const longerOutline = await this.source.loadOutline(episodeKey, prefetchStep).catch(() => null);
    this.isPrefetching = false;
    if (longerOutline && episodeKey === this.view.episodeKey) this.render({ ...this.view, outline: longerOutline });
    else if (longerOutline) this.prefetchOutline();
  }

  getAgentStyles() {
    const { outline, frame, step, agentId, event } = this.view;
    const styles = new Map(Object.entries(frame.agents).map(([id, { states, action }]) => {
      const hasTag = states.includes("advised") || states.includes("overridden");
      return [Number(id), { classNames: [...states], tag: hasTag ? action : "" }];
    }));
    styles.get(agentId)?.classNames.push("selected");
    for (const causeId of frame.agents[agentId]?.causes ?? []) styles.get(causeId)?.classNames.push("cause");
    for (const party of event?.parties ?? []) {
      styles.get(outline.layout.agents.indexOf(party))?.classNames.push("party");
    }
    if (this.playbackToken && outline.has_neutral_action) {
      const firstStep = step - Math.min(ADVISORY_PERSISTENCE_S * this.stepsPerSecond, MAX_PERSISTENCE_STEPS);
      for (const advisory of outline.advisories.toReversed()) {
        const style = styles.get(advisory.agent_id);
        if (!style || style.tag || advisory.last_step >= step || advisory.last_step < firstStep) continue;
        style.classNames.push("recent");
        style.tag = advisory.text;
      }
    }
    const tagLength = [...styles.values()].reduce((sum, { tag }) => sum + tag.length, 0);
    for (const [id, style] of styles) {
      if (tagLength > MAX_TAG_CHARACTERS && id !== agentId) style.tag = "";
    }
    return styles;
  }

  renderLegend(outline, frame) {
    const createEntry = (text, className, ...shapes) => createElement(
      "span",
      {},
      createSvgElement("svg", { viewBox: "-8 -7 16 14" }, createSvgElement("g", { class: className }, ...shapes)),
      text,
    );
    const isUsed = {
      advised: outline.has_neutral_action,
      overridden: outline.advisories.some((advisory) => advisory.is_override),
      cause: outline.layout.agents.length > 1,
      close: this.source.getEvents(outline).some((event) => INCIDENT_KINDS.includes(event.kind)),
    };
    const stateEntries = Object.keys(STATE_LABELS).filter((state) => isUsed[state]).map((state) => createEntry(
      STATE_LABELS[state],
      `key ${state}`,
      state === "close" ? createSvgElement("circle", { r: 5.5 }) : createSymbol("focus", 0),
    ));
    const markers = [...outline.layout.background, ...frame.shapes].filter((shape) => shape[5] === null);
    const roleEntries = Object.entries(outline.layout.legend)
      .filter(([role]) => markers.some((marker) => marker[3] === role))
      .map(([role, name]) => createEntry(name, `marker ${role}`, createSymbol(role, null)));
    $("legend").replaceChildren(...stateEntries, ...roleEntries);
  }
}

// The explanation of the selected agent, and the dialog with its figures.
const MIN_FIGURE_SCALE = 0.8;

function formatFigureName(name) {
  return name[0].toUpperCase() + name.slice(1).replace("-", " ");
}

function quoteShellArgument(text) {
  return /^[\w:.-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

class AgentCard {
  // `onEvent` receives an event and the step to show.
  constructor(source, onEvent) {
    this.source = source;
    this.onEvent = onEvent;
    // The view whose decision the details belong to, or are being loaded for.
    this.detailsView = null;
    this.isLoadingDetails = false;
    this.figureNames = [];
    $("close-figures").onclick = () => $("figures").close();
    $("figures").onclick = (event) => event.target === $("figures") && $("figures").close();
  }

  // `view` is what `Viewer.render` shows. Details that belong to another decision are removed at once.
  render(view, isPlaying) {
    const { outline, frame, step, agentId } = view;
    const agent = frame.agents[agentId];
    this.renderEvent(view);
    $("help").hidden = agentId !== null;
    $("decision").hidden = agentId === null;
    $("advisory").setAttribute("aria-live", isPlaying ? "off" : "polite");
    if (agentId !== null) {
      $("agent").textContent = formatAgent(outline.layout.agents[agentId]);
      $("decision-step").textContent = `step ${step}`;
      $("action").textContent = agent?.states.includes("overridden") ? `shield: ${agent.action}` : agent?.action ?? "";
      $("action").className = agent?.states.join(" ") ?? "";
    }
    this.renderSentence(agent?.sentence ?? (agentId === null ? "" : "It is not present at this step."));
    const isSameDecision = ["episodeKey", "step", "agentId"].every((key) => this.detailsView?.[key] === view[key]);
    if (isSameDecision) return;
    this.renderDetails(null);
    this.detailsView = agent && !isPlaying ? view : null;
    this.loadDetails();
  }

  // The first sentence, which has the action and its causes, is the headline.
  renderSentence(text) {
    if ($("advisory").textContent === text) return;
    const [headline] = text.match(/^.*?\. |^.*/s);
    $("advisory").replaceChildren(createElement("b", {}, headline), text.slice(headline.length));
  }

  renderEvent({ event, step }) {
    $("event-summary").hidden = !event;
    if (event && event !== this.event) {
      const steps = event.decided === event.step ? [] : [["Decision", event.decided], ["Event", event.step]];
      const buttons = steps.map(([text, buttonStep]) => {
        const attributes = { "data-step": buttonStep, title: `Step ${buttonStep}` };
        const button = createElement("button", attributes, `${text} (${buttonStep})`);
        button.onclick = () => this.onEvent(event, buttonStep);
        return button;
      });
      $("event-summary").className = getKindClass(event);
      $("event-summary").replaceChildren(
        createElement("b", {}, formatEvent(event)),
        createElement("div", { class: "tabs" }, ...buttons),
        ...(event.note ? [createElement("p", {}, event.note)] : []),
      );
    }
    this.event = event;
    for (const button of $("event-summary").querySelectorAll("button")) {
      button.setAttribute("aria-pressed", Number(button.dataset.step) === step);
    }
  }

  // One request runs at a time, so a fast series of steps does not queue a request for each.
  async loadDetails() {
    if (this.isLoadingDetails) return;
    this.isLoadingDetails = true;
    let view = null;
    while (this.detailsView && view !== this.detailsView) {
      view = this.detailsView;
      const details = await this.source.loadDetails(view)
        .catch((error) => ({ paragraphs: [["Error", error.message]] }));
      if (view === this.detailsView) this.renderDetails({ paragraphs: [], figure_names: [], ...details });
    }
    this.isLoadingDetails = false;
  }

  // `details` comes from `serialize_details`. Null clears them.
  renderDetails(details) {
    const paragraphs = (details?.paragraphs ?? []).map(([title, text]) =>
      createElement("p", {}, createElement("b", {}, `${title}. `), text));
    this.figureNames = details?.figure_names ?? [];
    if (details && !this.figureNames.length && this.source.command) {
      const { outline, step, agentId } = this.detailsView;
      const decision = quoteShellArgument(`${outline.index}:${step}:${outline.layout.agents[agentId]}`);
      const command = createElement("code", {}, `${this.source.command} --at ${decision}`);
      paragraphs.push(createElement("p", {}, "For the figures of this decision, run ", command));
    }
    if ($("figure-buttons").contains(document.activeElement)) $("viewer").focus({ preventScroll: true });
    $("details").replaceChildren(...paragraphs);
    $("figure-buttons").replaceChildren(...this.createFigureButtons());
    $("figures").close();
  }

  createFigureButtons() {
    return this.figureNames.map((name) => {
      const button = createElement("button", { "data-figure": name }, formatFigureName(name));
      button.onclick = () => this.showFigure(name);
      return button;
    });
  }

  async showFigure(name = this.figureNames[0]) {
    if (!name) return;
    const view = this.detailsView;
    const request = {};
    this.figureRequest = request;
    if (!$("figures").open) {
      $("figure-title").textContent = `${$("agent").textContent}, step ${view.step}`;
      $("figure-tabs").replaceChildren(...this.createFigureButtons());
      $("figures").showModal();
    }
    for (const button of $("figure-tabs").children) button.setAttribute("aria-pressed", button.dataset.figure === name);
    $("figure").replaceChildren(createElement("p", { class: "muted" }, "Plotting…"));
    const node = await this.source.loadFigure(view, name).then(
      (svg) => createElement("img", { src: `data:image/svg+xml,${encodeURIComponent(svg)}`, alt: name }),
      (error) => createElement("p", { class: "error" }, error.message),
    );
    // A figure that would be illegible if it were fitted to the dialog scrolls instead. A click fits it.
    node.onload = () => {
      node.style.minWidth = `${MIN_FIGURE_SCALE * node.naturalWidth}px`;
      node.style.minHeight = `${MIN_FIGURE_SCALE * node.naturalHeight}px`;
    };
    node.onclick = () => node.classList.toggle("fitted");
    if (request === this.figureRequest) $("figure").replaceChildren(node);
  }
}

// The table of recordings. The user's selection is stored in the browser, so it survives a reload.
class RecordingList {
  constructor() {
    this.storageKey = `recordings of ${config.path}`;
    // By name, whether the user has selected or deselected a recording.
    this.choices = JSON.parse(sessionStorage.getItem(this.storageKey)) ?? {};
    this.renderedJson = null;
  }

  get selectedNames() {
    return [...$("recordings").querySelectorAll(":checked")].map((checkbox) => checkbox.value);
  }

  // `summaries` are the fields of `RecordingSummary`.
  render(summaries) {
    const json = JSON.stringify(summaries);
    if (json === this.renderedJson) return;
    this.renderedJson = json;
    const headerCells = ["Recording", "Length", "Stages", "Outcome"].map((text) => createElement("th", {}, text));
    const table = createElement(
      "table",
      {},
      createElement("thead", {}, createElement("tr", {}, ...headerCells)),
      createElement("tbody", {}, ...summaries.map((summary) => this.createRow(summary))),
    );
    $("recordings").replaceChildren(summaries.length ? table : "None yet. Choose “I fly, and record”, and play.");
    $("learn").disabled = !this.selectedNames.length;
  }

  // By default, a recording is selected unless it is unreadable or ends in a failure.
  createRow({ name, record_count: recordCount, stages, outcome }) {
    const isFailure = config.failure_outcomes.includes(outcome);
    const checkbox = createElement("input", { type: "checkbox", value: name });
    checkbox.checked = this.choices[name] ?? (recordCount > 0 && !isFailure);
    checkbox.onchange = () => {
      this.choices[name] = checkbox.checked;
      sessionStorage.setItem(this.storageKey, JSON.stringify(this.choices));
      $("learn").disabled = !this.selectedNames.length;
    };
    const length = config.step_s ? `${(recordCount * config.step_s).toFixed(1)} s` : `${recordCount} steps`;
    return createElement(
      "tr",
      {},
      createElement("td", {}, createElement("label", {}, checkbox, ` ${name}`)),
      createElement("td", {}, recordCount ? length : "unreadable"),
      createElement("td", { class: "stages" }, stages.join(", ")),
      createElement("td", { class: isFailure ? "error" : "" }, outcome?.replaceAll("_", " ") ?? "unfinished"),
    );
  }
}

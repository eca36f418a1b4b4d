// The editor of a new rule: its conditions, selected from the differences to the cornerstone, and its conclusion.
const OPERATORS = [">=", "<=", ">", "<"];
const DEFER_LABEL = "leave it to the policy";
const THRESHOLD_DECIMAL_COUNT = 4;

function createOptions(labels) {
  return labels.map((label) => createElement("option", { value: label }, label));
}

class RuleEditor {
  // `requestPreview` sends a rule to the server for validation. `onChange` runs after conditions are added or removed.
  constructor(requestPreview, onChange) {
    this.requestPreview = requestPreview;
    this.onChange = onChange;
    // Each condition is [attribute, operator, threshold].
    this.conditions = [];
    this.decisionKey = null;
    this.previewRequestId = 0;
    $("conclusion").onchange = () => this.updatePreview();
  }

  // The rule as the server expects it. DEFER_LABEL is not one of the control's labels, so it becomes null.
  get rule() {
    const conclusion = this.control.labels[$("conclusion").selectedIndex] ?? null;
    return { control: this.control.name, conditions: this.conditions, conclusion };
  }

  hasCondition(name) {
    return this.conditions.some(([attribute]) => attribute === name);
  }

  getReferenceValue(name) {
    return this.differences.get(name)?.referenceValue;
  }

  // Shows one control's decision. The unfinished rule is retained if the decision is the same as before.
  open(state, controlIndex) {
    const decision = state.decision.controls[controlIndex];
    this.control = config.controls[controlIndex];
    this.case = state.case;
    this.differences = new Map(
      decision.differences.map(([name, referenceValue, condition]) => [name, { referenceValue, condition }]),
    );
    this.referenceLabel = decision.has_cornerstone
      ? `Cornerstone of rule ${decision.rule_number}`
      : "Median of this episode";
    $("editor-title").textContent = `Correct the ${this.control.name}`;
    const ruleItems = decision.evaluated_rules.map(([number, text, held]) =>
      createElement("li", { class: held ? "held" : "" }, `${held ? "✓" : "✗"} ${number}: ${text}`));
    $("evaluated-rules").replaceChildren(...ruleItems);

    const keyFields = [state.episode_index, state.step_index, state.agent, state.rule_count, controlIndex];
    const decisionKey = JSON.stringify(keyFields);
    if (decisionKey !== this.decisionKey) {
      this.decisionKey = decisionKey;
      this.conditions = [];
      const labels = config.is_patch ? [...this.control.labels, DEFER_LABEL] : this.control.labels;
      $("conclusion").replaceChildren(...createOptions(labels));
      $("conclusion").selectedIndex = decision.action;
      $("tree").replaceChildren();
    }
    this.render();
  }

  setConclusion(action) {
    $("conclusion").selectedIndex = action;
    this.updatePreview();
  }

  // The first call adds the suggested condition, the second adds the opposite bound, and the third removes both.
  cycleConditions(name) {
    const existingConditions = this.conditions.filter(([attribute]) => attribute === name);
    const value = this.case[attributeColumns.get(name)];
    if (existingConditions.length === 0) {
      this.conditions.push([...(this.differences.get(name)?.condition ?? [name, ">=", value])]);
    } else if (existingConditions.length === 1) {
      const [, operator, threshold] = existingConditions[0];
      const mirroredThreshold = Number((2 * value - threshold).toFixed(THRESHOLD_DECIMAL_COUNT));
      this.conditions.push([name, operator.startsWith(">") ? "<=" : ">=", mirroredThreshold]);
    } else {
      this.conditions = this.conditions.filter(([attribute]) => attribute !== name);
    }
    this.render();
    this.onChange();
  }

  render() {
    // The attributes that differ come first, in order of priority.
    const names = new Set([...this.differences.keys(), ...attributeColumns.keys()]);
    const headerCells = ["Attribute", "Now", this.referenceLabel].map((text) => createElement("th", {}, text));
    $("differences").replaceChildren(
      createElement("thead", {}, createElement("tr", {}, ...headerCells)),
      createElement("tbody", {}, ...[...names].map((name) => this.createAttributeRow(name))),
    );
    const conditionRows = this.conditions.map((condition, index) => this.createConditionRow(condition, index));
    $("conditions").replaceChildren(...conditionRows);
    this.updatePreview();
  }

  createAttributeRow(name) {
    const referenceValue = this.getReferenceValue(name);
    const contents = [
      createElement("button", {}, name),
      formatQuantity(name, this.case[attributeColumns.get(name)]),
      referenceValue === undefined ? "no difference" : formatQuantity(name, referenceValue),
    ];
    const attributes = { class: this.hasCondition(name) ? "selected" : "", "data-attribute": name };
    const row = createElement("tr", attributes, ...contents.map((content) => createElement("td", {}, content)));
    row.onclick = () => this.cycleConditions(name);
    return row;
  }

  createConditionRow(condition, index) {
    const [name, operator, threshold] = condition;
    const operatorSelect = createElement("select", { "aria-label": "Operator" }, ...createOptions(OPERATORS));
    const inputAttributes = { type: "number", step: "any", value: threshold, "aria-label": "Threshold" };
    const thresholdInput = createElement("input", inputAttributes);
    const removeButton = createElement("button", { "aria-label": "Remove this condition" }, "×");
    const updateCondition = () => {
      condition[1] = operatorSelect.value;
      condition[2] = thresholdInput.valueAsNumber;
      this.updatePreview();
    };
    operatorSelect.value = operator;
    operatorSelect.onchange = updateCondition;
    thresholdInput.oninput = updateCondition;
    bindSingleClick(removeButton, () => {
      this.conditions.splice(index, 1);
      this.render();
      this.onChange();
    });
    return createElement("p", {}, `${index ? "and" : "if"} ${name}`, operatorSelect, thresholdInput, removeButton);
  }

  async updatePreview() {
    const requestId = ++this.previewRequestId;
    $("add").disabled = true;
    const preview = this.conditions.length
      ? await this.requestPreview(this.rule)
      : { error: "Click an attribute, and choose the correct conclusion." };
    // A response is stale if the rule has been edited since its request.
    if (!preview || requestId !== this.previewRequestId) return;
    $("add").disabled = Boolean(preview.error);
    $("preview").textContent = preview.error
      ?? `It keeps every cornerstone, and would decide ${preview.changed_count} of this episode's `
        + `${preview.case_count} cases.`;
  }
}

// The Alerts page: where each rule stands, and what has been raised.
import { get } from "./api.js";
import { $, el, figure, fill, table, utc } from "./dom.js";
import { status } from "./health.js";
import { ruleState } from "./parts.js";

export async function refresh() {
  const { alerts } = await get("alerts");
  const rules = status.rules ?? [];
  fill($("#rule-list"), [rules, status.live], () => table(
    [["Rule"], ["State"], ["Detection limit", "number"]],
    rules.map((rule) => el("tr",
      el("td", [rule.source, rule.rule].filter(Boolean).join(": "), el("p.hint", rule.message)),
      el("td.nowrap", ruleState(rule)),
      el("td.number", rule.detection_limit ? `${figure(rule.detection_limit)} per litre` : ""))),
    status.live ? "No rules. Add an [[alerts]] section to the configuration." : "Rules are judged only while the daemon runs.",
  ));
  const time = (seconds) => el("td.nowrap.wide", seconds ? utc(seconds).slice(11) : "");
  fill($("#alert-list"), alerts, () => table(
    [["Raised (UTC)"], ["Alert"], ["Acknowledged", "wide"], ["Cleared", "wide"]],
    alerts.map((alert) => el("tr",
      el("td.nowrap", utc(alert.time).slice(5)), el("td", alert.message, el("p.hint", `${alert.kind}, ${alert.subject}`)),
      time(alert.acknowledged), time(alert.cleared))),
    "No alert has been raised.",
  ));
}

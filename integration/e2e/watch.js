// Prints a line for each widget event that kubernetes-fluent-client reports, and for each fault.
import { GenericKind, K8s, RegisterKind, WatchEvent } from "kubernetes-fluent-client";

class Widget extends GenericKind {}
RegisterKind(Widget, { group: "example.com", version: "v1", kind: "Widget", plural: "widgets" });

const watcher = K8s(Widget).Watch((widget, phase) => console.log(phase, widget.metadata?.name));
watcher.events.on(WatchEvent.CONNECT, () => console.log("CONNECTED"));
for (const fault of [WatchEvent.LIST_ERROR, WatchEvent.WATCH_ERROR, WatchEvent.DATA_ERROR, WatchEvent.NETWORK_ERROR]) {
  watcher.events.on(fault, error => console.log(fault, error));
}
await watcher.start();

// Package join derives a view's objects from several sources, and tracks what its users may see.
//
//	first source ──┐
//	joined sources ┴─ subscriptions ─▶ queues of steps ─▶ Engine ─▶ memstore ─▶ the view's cache
//
// Each source has a cache of its own. A conversion reads the joined sources through a Lookup, which records what was
// read. When any of that changes, the conversion runs again. A request's access is recorded in the same way, and a
// change ends the request's watch.
//
// # Sources
//
//   - The first source is view.Config.Source, whose objects are converted. The other sources are joined sources.
//   - An origin is an object of the first source.
//   - An input is one source, as far as one engine has read it.
//   - A step is a source's state at one revision, with the changes since the step before.
//   - A scope is a part of a source: one object, one namespace or everything, perhaps narrowed by a label.
//   - A source is away while its cache cannot follow it. A gap is a loss of steps, after which the view is filled again.
//
// # The host's revisions
//
// The host is the etcd, or the API in front of it, that has all the sources. Their revisions then come from one
// counter, and the engine applies steps in that order. So each state of the view is a state that the host had, under the
// host's revision, on every replica.
//
//   - An input is complete up to a revision once every step up to that revision has arrived.
//   - A proof shows that a quiet source is complete: a bookmark, a progress report, or a comparison of metadata.
//   - The frontier is the highest revision up to which every input is complete. Only steps up to it are applied.
//   - A Reading answers one request at a revision past the frontier, so that the request need not wait for proofs.
//     It has a timeline for each input: the steps that have arrived since the frontier.
//   - A preview is a Reading's answer. It is right if its checks hold. Each check says that one scope is as the host had it.
//   - A stamp is an object's key and revision. The host lists stamps to settle a check.
//
// # The view's own revisions
//
// Without a common counter, the memstore numbers the changes. A consistent read then takes a barrier from each scope that
// it depends on, which is the scope's current content, and waits until the engine has applied that much.
package join

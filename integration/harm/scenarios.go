package harm

import (
	"context"
	"fmt"
	"runtime"
	"time"
)

const (
	kilobyte = 1000
	megabyte = 1000 * kilobyte

	// watched is the resource of the scenarios that have only one.
	watched resource = "configmaps"
)

// The scenarios of the benchmark.
var (
	PausedWatcher  = Scenario{"PausedWatcher", "A watcher pauses for 250 rewrites of 1 MB", pausedWatcher}
	LargeResume    = Scenario{"LargeResume", "A resume over 5,000 rewrites of 50 KB", resume(5000, 50*kilobyte)}
	LongResume     = Scenario{"LongResume", "A resume of one object over 120,000 revisions", longResume}
	SmallResume    = Scenario{"SmallResume", "A resume over 3,000 rewrites of 1 KB", resume(3000, kilobyte)}
	EmptyResources = Scenario{"EmptyResources", "30 empty resources resume across 200 MB", emptyResources}

	// All has them in the order of its table.
	All = []Scenario{PausedWatcher, LargeResume, LongResume, SmallResume, EmptyResources, SlowWatchers(50 * megabyte), StalledWatchers(500)}
)

// pausedWatcher counts the heap from before the rewrites, and etcd's work from after them.
func pausedWatcher(ctx context.Context, w *writer) (play, error) {
	objects, created, err := w.create(ctx, watched, 1, megabyte)
	return func(ctx context.Context, s *stage) (Outcomes, error) {
		store, err := s.open(ctx, watched)
		if err != nil {
			return Outcomes{}, err
		}
		s.meterHeap()
		paused := &watcher{store: store, resource: watched, after: created}
		if err := paused.open(ctx); err != nil {
			return Outcomes{}, err
		}
		events, err := s.writer.rewrite(ctx, objects[0], 250, 1)
		if err != nil {
			return Outcomes{}, err
		}
		if err := awaitCache(ctx, store, watched, events[len(events)-1].revision); err != nil {
			return Outcomes{}, err
		}
		runtime.GC() // The meter must see the heap while the watcher is paused.
		if err := s.meterEtcd(ctx); err != nil {
			return Outcomes{}, err
		}
		return paused.read(ctx, events)
	}, err
}

// resume has one watch start before the rewrites of an object, on a store that started after them.
func resume(rewrites, bytes int) loader {
	return func(ctx context.Context, w *writer) (play, error) {
		created, events, err := w.history(ctx, watched, rewrites, bytes)
		return resumeOne(watcher{resource: watched, after: created}, events), err
	}
}

// longResume watches an object that changes once, after all the rewrites of its neighbour.
func longResume(ctx context.Context, w *writer) (play, error) {
	created, _, err := w.history(ctx, watched, 120_000, 200)
	if err != nil {
		return nil, err
	}
	added, err := w.add(ctx, watched, "wanted")
	return resumeOne(watcher{resource: watched, name: added.name, after: created}, []event{added}), err
}

func resumeOne(template watcher, events []event) play {
	return func(ctx context.Context, s *stage) (Outcomes, error) {
		store, err := s.open(ctx, template.resource)
		if err != nil {
			return Outcomes{}, err
		}
		if err := s.meterBoth(ctx); err != nil {
			return Outcomes{}, err
		}
		client := template
		client.store = store
		return client.follow(ctx, events)
	}
}

// emptyResources resumes one watch after another, so that no two can share a pass of etcd's.
func emptyResources(ctx context.Context, w *writer) (play, error) {
	created, _, err := w.history(ctx, "others", 200, megabyte)
	return func(ctx context.Context, s *stage) (Outcomes, error) {
		clients := make([]*watcher, 30)
		for i := range clients {
			r := resource(fmt.Sprint("empty", i))
			store, err := s.open(ctx, r)
			if err != nil {
				return Outcomes{}, err
			}
			clients[i] = &watcher{store: store, resource: r, after: created}
		}
		// Only a live event shows that a watch has crossed a history without any.
		firsts := make([]event, len(clients))
		for i, client := range clients {
			first, err := s.writer.add(ctx, client.resource, "first")
			if err != nil {
				return Outcomes{}, err
			}
			firsts[i] = first
		}
		if err := s.meterBoth(ctx); err != nil {
			return Outcomes{}, err
		}
		return inTurn(len(clients), func(i int) (Outcomes, error) { return clients[i].follow(ctx, firsts[i:i+1]) })
	}, err
}

// SlowWatchers has six watchers resume at even distances in a history of 10 KB
// writes. Each takes a millisecond over an event.
func SlowWatchers(historyBytes int) Scenario {
	const watchers, bytes = 6, 10 * kilobyte
	load := func(ctx context.Context, w *writer) (play, error) {
		_, events, err := w.history(ctx, watched, historyBytes/bytes, bytes)
		return func(ctx context.Context, s *stage) (Outcomes, error) {
			store, err := s.open(ctx, watched)
			if err != nil {
				return Outcomes{}, err
			}
			if err := s.meterBoth(ctx); err != nil {
				return Outcomes{}, err
			}
			return together(watchers, func(i int) (Outcomes, error) {
				seen := i * len(events) / watchers
				client := &watcher{store: store, resource: watched, after: events[seen].revision, pause: time.Millisecond}
				return client.follow(ctx, events[seen+1:])
			})
		}, err
	}
	return Scenario{"SlowWatchers", fmt.Sprintf("Six slow watchers resume within %d MB", historyBytes/megabyte), load}
}

// StalledWatchers deletes 20,000 objects in one revision while no watcher reads. Then they all read on.
func StalledWatchers(watchers int) Scenario {
	load := func(ctx context.Context, w *writer) (play, error) {
		objects, created, err := w.create(ctx, watched, 20_000, 100)
		return func(ctx context.Context, s *stage) (Outcomes, error) {
			store, err := s.open(ctx, watched)
			if err != nil {
				return Outcomes{}, err
			}
			// They open at once, because v0.38 takes 100 ms over each.
			clients := make([]*watcher, watchers)
			_, err = together(watchers, func(i int) (Outcomes, error) {
				clients[i] = &watcher{store: store, resource: watched, after: created}
				return Outcomes{}, clients[i].open(ctx)
			})
			if err != nil {
				return Outcomes{}, err
			}
			if err := s.meterBoth(ctx); err != nil {
				return Outcomes{}, err
			}
			events, err := s.writer.deleteAll(ctx, watched, objects)
			if err != nil {
				return Outcomes{}, err
			}
			// A watcher that has silently lost the rest of the revision would wait for ever without a later event.
			later, err := s.writer.add(ctx, watched, "later")
			if err != nil {
				return Outcomes{}, err
			}
			events = append(events, later)
			if err := awaitCache(ctx, store, watched, later.revision); err != nil {
				return Outcomes{}, err
			}
			time.Sleep(restTime)
			runtime.GC() // The meter must see the heap once every watcher has had its turn and stalled.
			// All at once, they would keep the steady writer from the CPU, and that would look like a stall of etcd's.
			return inTurn(watchers, func(i int) (Outcomes, error) { return clients[i].read(ctx, events) })
		}, err
	}
	return Scenario{"StalledWatchers", fmt.Sprintf("%d stalled watchers, 20,000 deletions at once", watchers), load}
}

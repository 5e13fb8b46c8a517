package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/freshet-io/freshet/integration/rig"
)

// rester is a run of a scenario that has two turns. It ends the first with a line
// "rest DURATION", and begins the second when its standard input is closed.
type rester struct {
	player
	job  job
	etcd string
	// due is when it has rested enough.
	due time.Time
}

// restTogether runs every round of some jobs. One subject works at a time, while the others rest.
func (r *runner) restTogether(ctx context.Context, etcd *rig.Member, batch []job) error {
	ctx, cancel := context.WithCancel(ctx)
	var waiting, resting []*rester
	defer func() {
		cancel()
		for _, s := range resting {
			_ = s.cmd.Wait()
		}
	}()
	for round := range r.count {
		for _, j := range batch {
			for _, layer := range r.turns(j, round) {
				run := player{layer: layer, cmd: r.command(ctx, etcd, layer, j)}
				waiting = append(waiting, &rester{player: run, job: j, etcd: etcd.Version})
			}
		}
	}
	for len(waiting)+len(resting) > 0 {
		var s *rester
		var err error
		// A subject that is due goes first, so that none rests much longer than it asked.
		if len(waiting) == 0 || len(resting) > 0 && time.Now().After(resting[0].due) {
			s, resting = resting[0], resting[1:]
			err = s.secondTurn(ctx)
		} else {
			s, waiting = waiting[0], waiting[1:]
			resting = append(resting, s)
			err = s.firstTurn()
		}
		if err != nil {
			return fmt.Errorf("%s on %s: %w", s.job, s.layer, err)
		}
	}
	return nil
}

func (s *rester) firstTurn() error {
	if err := s.start(); err != nil {
		return err
	}
	for s.lines.Scan() {
		text, rests := strings.CutPrefix(s.lines.Text(), "rest ")
		if rests {
			pause, err := time.ParseDuration(text)
			s.due = time.Now().Add(pause)
			return err
		}
		printFigure(text, s.job, s.etcd, s.layer)
	}
	return errors.New("the subject ended before its rest")
}

func (s *rester) secondTurn(ctx context.Context) error {
	select {
	case <-time.After(time.Until(s.due)):
	case <-ctx.Done():
	}
	closeErr := s.wake.Close()
	for s.lines.Scan() {
		printFigure(s.lines.Text(), s.job, s.etcd, s.layer)
	}
	return errors.Join(closeErr, s.lines.Err(), s.cmd.Wait())
}

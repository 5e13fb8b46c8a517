package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"

	"github.com/freshet-io/freshet/integration/rig"
)

// player is a run that works in turns. It says on its standard output when one ends, and waits on its standard input.
type player struct {
	layer string
	cmd   *exec.Cmd
	wake  io.WriteCloser
	lines *bufio.Scanner
}

// alternate runs a round of a job on all its layers at once. One works at a time, for
// a second or a few, because the machine's speed drifts by a third within minutes.
// Each ends a turn with a line "turn", and begins the next when it reads a line.
func (r *runner) alternate(ctx context.Context, etcd *rig.Member, j job, round int) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var playing []*player
	for _, layer := range r.turns(j, round) {
		p := &player{layer: layer, cmd: r.command(ctx, etcd, layer, j)}
		if err := p.start(); err != nil {
			return err
		}
		playing = append(playing, p)
	}
	for ; len(playing) > 0; playing = playing[1:] {
		p := playing[0]
		if _, err := fmt.Fprintln(p.wake); err != nil {
			return err
		}
		more := p.lines.Scan()
		for ; more && p.lines.Text() != "turn"; more = p.lines.Scan() {
			printFigure(p.lines.Text(), j, etcd.Version, p.layer)
		}
		if more {
			playing = append(playing, p)
		} else if err := errors.Join(p.lines.Err(), p.cmd.Wait()); err != nil {
			return fmt.Errorf("%s: %w", p.layer, err)
		}
	}
	return nil
}

func (p *player) start() (err error) {
	if p.wake, err = p.cmd.StdinPipe(); err != nil {
		return err
	}
	out, err := p.cmd.StdoutPipe()
	if err != nil {
		return err
	}
	p.lines = bufio.NewScanner(out)
	return p.cmd.Start()
}

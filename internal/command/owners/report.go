package owners

import (
	"fmt"
	"io"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/freshet-io/freshet/internal/command/inspect"
)

const progressInterval = 2 * time.Second

// report prints a run, and counts its references.
type report struct {
	out    io.Writer
	dryRun bool

	lastProgress                time.Time
	toMove, moved, alreadyMoved int
	// left has a line for each. They are printed last, where they are not lost among those that were moved.
	left []string
}

// printf escapes what objects and servers have put in the line. A failure to print is no reason to stop half way.
func (r *report) printf(format string, args ...any) {
	_, _ = fmt.Fprintln(r.out, inspect.Printable(fmt.Sprintf(format, args...)))
}

func (r *report) searched(done, resources, objects int) {
	if done == resources || time.Since(r.lastProgress) >= progressInterval {
		r.printf("Searched %d of %d resources, %d objects", done, resources, objects)
		r.lastProgress = time.Now()
	}
}

func (r *report) move(d dependent, ref reference, to types.UID) {
	verb := "moved"
	if r.dryRun {
		verb = "would move"
	}
	r.moved++
	r.printf("[%d/%d] %s %s to %s", r.moved, r.toMove, verb, describe(d, ref), to)
}

func (r *report) leave(d dependent, ref reference, why string) {
	r.left = append(r.left, describe(d, ref)+": "+why)
}

func describe(d dependent, ref reference) string {
	place := d.String()
	if ref.annotation != "" {
		place += " (annotation " + ref.annotation + ")"
	}
	return fmt.Sprintf("%s: owner %s, UID %s", place, ref.Name, ref.UID)
}

func (r *report) finish() {
	for _, line := range r.left {
		r.printf("left %s", line)
	}
	suffix := ""
	if r.dryRun {
		suffix = " (dry run)"
	}
	r.printf("%d moved, %d already moved, %d left%s", r.moved, r.alreadyMoved, len(r.left), suffix)
}

func (r *report) failure(view target) error {
	switch total := r.moved + r.alreadyMoved + len(r.left); {
	case total == 0:
		return fmt.Errorf("nothing matched: no owner reference has the kind %s of %s", view.kind, view.resource.Group)
	case len(r.left) > 0:
		return fmt.Errorf("left %d of %d references: once the view serves its own UIDs, the collector deletes a dependent that has another", len(r.left), total)
	}
	return nil
}

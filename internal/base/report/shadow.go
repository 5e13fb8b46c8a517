package report

import "time"

// Verdict is what a shadow has proved.
type Verdict string

// The verdicts.
const (
	// Alike says that each object has been compared with upstream's, and that nothing has differed.
	Alike Verdict = "alike"
	// Differs lasts until the process ends.
	Differs        Verdict = "differs"
	NotYetCompared Verdict = "not yet compared"
)

// Shadow is what a cache has found beside upstream's storage.
type Shadow struct {
	Verdict Verdict `json:"verdict"`
	// Reason says why the verdict is NotYetCompared.
	Reason string `json:"reason,omitempty"`
	// AsOf is set for Alike. Each object that etcd had then has been compared, in that version or a later one.
	AsOf time.Time `json:"asOf,omitzero"`
	// Following says that the event streams are being compared.
	Following bool `json:"following"`
	// Panicked says that the shadow has stopped for good.
	Panicked bool `json:"panicked,omitempty"`
	// Contents counts the keys that the shadow's own passes have compared. Pending counts the keys that are still to
	// be compared.
	Contents Comparisons `json:"contents"`
	Pending  int64       `json:"pending"`
	Gets     Comparisons `json:"gets"`
	Lists    Comparisons `json:"lists"`
	Events   Comparisons `json:"events"`
	// Objects counts the objects that were compared field by field.
	Objects int64       `json:"objects"`
	Last    *Difference `json:"lastDifference,omitempty"`
	// These estimate the resource's heap now, and after a switch.
	UpstreamBytes int64 `json:"upstreamBytes"`
	FreshetBytes  int64 `json:"freshetBytes"`
}

// Total sums up all kinds.
func (s *Shadow) Total() (total Comparisons) {
	for _, kind := range []Comparisons{s.Contents, s.Gets, s.Lists, s.Events} {
		total.Add(kind)
	}
	return total
}

// Comparisons counts the comparisons of one kind.
type Comparisons struct {
	// Compared includes Different.
	Compared  int64 `json:"compared"`
	Different int64 `json:"different"`
	// Skipped counts the comparisons that could not be made.
	Skipped int64 `json:"skipped"`
	// OverBudget counts the reads that were not sampled, or the events that were compared without their fields.
	OverBudget int64 `json:"overBudget"`
}

// Add adds other's counts.
func (c *Comparisons) Add(other Comparisons) {
	c.Compared += other.Compared
	c.Different += other.Different
	c.Skipped += other.Skipped
	c.OverBudget += other.OverBudget
}

// Difference describes a difference between upstream and a shadow.
type Difference struct {
	Time     time.Time `json:"time"`
	Kind     string    `json:"kind"`
	Key      string    `json:"key"`
	Revision int64     `json:"revision"`
	What     string    `json:"what"`
	// Field is the path of the first field that differs.
	Field string `json:"field,omitempty"`
}

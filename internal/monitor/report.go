package monitor

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/freshet-io/freshet/internal/base/report"
)

// reportPause is the least time between two reports, however many clients ask. Making a report looks at every object.
const reportPause = time.Second

// Report describes the process and each cache, largest first.
func Report() report.Report {
	began := time.Now()
	all := describeAll(true)
	slices.SortFunc(all, func(a, b report.Resource) int {
		return cmp.Or(cmp.Compare(b.Bytes.Total(), a.Bytes.Total()), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Version, b.Version))
	})
	for i := report.MaxDetailed; i < len(all); i++ {
		small := &all[i]
		small.Scans, small.Bad, small.Behind = firstRow(small.Scans), firstRow(small.Bad), firstRow(small.Behind)
	}
	return report.Report{Time: began, Process: describeProcess(), Resources: all}
}

func firstRow[T any](rows []T) []T { return rows[:min(len(rows), 1)] }

// Handler serves reports. The zero value is ready, and any goroutine may use it.
type Handler struct {
	waiting atomic.Int64

	mu sync.Mutex
	// last is kept only while requests wait. began and ended tell when it was made.
	last         []byte
	began, ended time.Time
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if req.Method != http.MethodGet && req.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "only GET is allowed", http.StatusMethodNotAllowed)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_, _ = w.Write(h.current()) // An error means that the client has gone.
}

// current returns a report that began after the call. An older one could lack a cache that a rollout must wait for.
func (h *Handler) current() []byte {
	h.waiting.Add(1)
	arrived := time.Now()
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.began.After(arrived) {
		time.Sleep(time.Until(h.ended.Add(reportPause)))
		h.began = time.Now()
		h.last, _ = json.Marshal(Report()) // A report has only plain values, so this cannot fail.
		h.ended = time.Now()
	}
	current := h.last
	if h.waiting.Add(-1) == 0 {
		h.last = nil
	}
	return current
}

package monitor

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/freshet-io/freshet/internal/base/report"
)

// reuseFor bounds what reports cost, however many ask: making one looks at every object.
const reuseFor = time.Second

// Report asks each cache.
func Report() report.Report {
	all := describeAll(true)
	slices.SortFunc(all, func(a, b report.Resource) int {
		return cmp.Or(cmp.Compare(b.Bytes.Total(), a.Bytes.Total()), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Version, b.Version))
	})
	for i := report.MaxDetailed; i < len(all); i++ {
		small := &all[i]
		small.Scans, small.Bad, small.Behind = firstRow(small.Scans), firstRow(small.Bad), firstRow(small.Behind)
	}
	return report.Report{Process: describeProcess(), Resources: all}
}

func firstRow[T any](rows []T) []T { return rows[:min(len(rows), 1)] }

// Handler serves reports. The zero value is ready, and any goroutine may use it.
type Handler struct {
	mu sync.Mutex
	// last is nil once it is too old.
	last []byte
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if req.Method != http.MethodGet && req.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "only GET is allowed", http.StatusMethodNotAllowed)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_, _ = w.Write(h.current()) // The client has gone.
}

func (h *Handler) current() []byte {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.last == nil {
		h.last, _ = json.Marshal(Report()) // It has only plain values.
		time.AfterFunc(reuseFor, h.forget)
	}
	return h.last
}

func (h *Handler) forget() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.last = nil
}

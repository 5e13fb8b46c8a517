package controllercache

// This file takes a list's label selector past controller-runtime, to its informers.
//
// controller-runtime applies that selector only after it has read an informer. But it passes on a
// field selector, as a look-up in an index. So the list goes as a field selector whose value is a ticket.

import (
	"crypto/rand"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/freshet-io/freshet/internal/packed"
)

// ticketMark is in no value of a user's.
var ticketMark = "\x00" + rand.Text()

// queries has the lists that are under way. Any goroutine may use it.
type queries struct {
	byTicket sync.Map
	issued   atomic.Uint64
}

type query struct {
	packed.Query
	// byField says that the list has a field selector of its own, for fieldValue.
	byField    bool
	fieldValue string
}

// begin puts a ticket into a list's options, where that can save work. The ticket holds until end is called.
func (all *queries) begin(options *client.ListOptions) (end func()) {
	q := &query{Query: packed.Query{Namespace: options.Namespace, Selector: options.LabelSelector, Limit: int(max(options.Limit, 0))}}
	if q.Selector == nil {
		q.Selector = labels.Everything()
	}
	if q.Selector.Empty() && q.Limit == 0 {
		return func() {}
	}
	field := "labels"
	if options.FieldSelector != nil {
		// controller-runtime applies further fields to what the first gives, and refuses other operators.
		terms := options.FieldSelector.Requirements()
		if len(terms) != 1 || terms[0].Operator != selection.Equals && terms[0].Operator != selection.DoubleEquals {
			return func() {}
		}
		field, q.byField, q.fieldValue = terms[0].Field, true, terms[0].Value
	}
	ticket := strconv.FormatUint(all.issued.Add(1), 10)
	all.byTicket.Store(ticket, q)
	options.FieldSelector = fields.OneTermEqualSelector(field, ticketMark+ticket)
	return func() { all.byTicket.Delete(ticket) }
}

// queryIndexer answers the look-up of a ticket with the matches of its list.
type queryIndexer struct {
	toolscache.Indexer
	queries *queries
}

func (x queryIndexer) ByIndex(index, value string) ([]any, error) {
	// controller-runtime puts the namespace before a field's value.
	namespacePart, ticket, _ := strings.Cut(value, ticketMark)
	found, isTicket := x.queries.byTicket.Load(ticket)
	if !isTicket {
		return x.Indexer.ByIndex(index, value)
	}
	q := *found.(*query)
	if q.byField {
		q.Index, q.Value = index, namespacePart+q.fieldValue
	}
	return packed.Select(x.Indexer, q.Query)
}

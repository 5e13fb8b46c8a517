package controllercache

// This file passes a list's label selector through controller-runtime to the informers.
//
// controller-runtime applies a label selector only after it has read the objects, which would unpack all of them. But it
// passes a field selector to the informer, as an index lookup. So the query is stored under a ticket, and the list gets a
// field selector whose value is that ticket.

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

// ticketMark starts each ticket. It is random, so that no field value contains it.
var ticketMark = "\x00" + rand.Text()

// queries holds the lists in progress, by ticket. It is safe for concurrent use.
type queries struct {
	byTicket sync.Map
	issued   atomic.Uint64
}

type query struct {
	packed.Query
	// byField is true if the caller's list has a field selector. fieldValue is the value that it selects.
	byField    bool
	fieldValue string
}

// begin adds a ticket to a list's options, if that can save work. The ticket is valid until end is called.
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
		// controller-runtime filters by further fields after the lookup, and rejects other operators. Leave both cases to
		// it.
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

// queryIndexer answers an index lookup for a ticket with the objects that match the ticket's query.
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

package api

// This file puts a client's read to the API, as nearly as it can be put.

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/metadata"
	"github.com/freshet-io/freshet/view/internal/source"
)

// Read implements metadata.Source.
func (s *Source) Read(ctx context.Context, query metadata.Query, withObjects bool) (metadata.Page, error) {
	if query.Get {
		original, err := s.Get(ctx, source.IDOfKey(Prefix, query.Key))
		if original == nil {
			return metadata.Page{}, err
		}
		return metadata.Page{Items: s.appendItem(nil, original)}, nil
	}
	part, ok := s.selectRange(query.Range, query.Name)
	if !ok {
		current, err := s.GetCurrentResourceVersion(ctx)
		return metadata.Page{Revision: cmp.Or(query.Revision, int64(current))}, err
	}
	if query.Recursive {
		if err := s.rangeReads.Acquire(ctx, 1); err != nil {
			return metadata.Page{}, err
		}
		defer s.rangeReads.Release(1)
	}
	return s.readPart(ctx, part.at(query.Revision).narrow(s.passDown(query.Labels)), query, withObjects)
}

func (part selection) narrow(more labels.Requirements) selection {
	for _, requirement := range more {
		part.options.LabelSelector = strings.TrimPrefix(part.options.LabelSelector+","+requirement.String(), ",")
	}
	return part
}

// readPart passes the limit and the start down, if the source has its objects in the view's order.
func (s *Source) readPart(ctx context.Context, whole selection, query metadata.Query, withObjects bool) (metadata.Page, error) {
	rename, part := s.mapper.Rename, whole
	if rename.Name.KeepsOrder() && (whole.namespace != "" || rename.Namespace.KeepsOrder()) {
		part.options.Limit = query.Limit
		if token := cmp.Or(query.Continue, s.tokenFor(whole, query)); token != "" {
			part = part.after(token)
		}
	}
	// A server with tokens of its own may have an order of its own.
	read, err := s.gather(ctx, part, withObjects, func(token string) bool {
		_, _, err := apistorage.DecodeContinue(token, "/")
		return err == nil
	})
	if errors.Is(err, errForeignToken) {
		return s.gather(ctx, whole, withObjects, func(string) bool { return false })
	}
	return read, err
}

// tokenFor translates a query's start. Without a token, the read begins with the range.
func (s *Source) tokenFor(part selection, query metadata.Query) string {
	last, isPage := strings.CutSuffix(query.From, "\x00")
	id, ok := s.mapper.Rename.ToSource(source.IDOfKey(Prefix, last))
	if !isPage || !ok {
		return ""
	}
	root := source.Key("", types.NamespacedName{Namespace: part.namespace})
	const latest = -1
	token, _ := apistorage.EncodeContinue(source.Key("", id)+"\x00", root, cmp.Or(query.Revision, latest)) // It is empty after an error.
	return token
}

// Get returns the source of a served object as it is now, or nil if the API's selectors find none.
// A consistent LIST would wait for etcd's progress, where a GET does not.
func (s *Source) Get(ctx context.Context, served types.NamespacedName) (*unstructured.Unstructured, error) {
	part, ok := s.selectRange(storage.Range{Key: source.Key(Prefix, served)}, "")
	if !ok {
		return nil, nil
	}
	if time.Now().Unix() >= s.noGetUntil.Load() {
		id, _ := s.mapper.Rename.ToSource(served)
		original, err := s.client.get(ctx, id)
		switch {
		case isMissing(err, id.Name):
			return nil, nil
		case apierrors.IsForbidden(err) || apierrors.IsMethodNotSupported(err):
			s.noGetUntil.Store(time.Now().Add(refusalLifetime).Unix())
		case err != nil:
			return nil, s.readError(ctx, err)
		case !s.labels.Matches(labels.Set(original.GetLabels())):
			return nil, nil
		case s.fieldsSurelyMatch(original):
			return original, nil
		}
	}
	list, err := s.client.list(ctx, part)
	if err != nil || len(list.Items) == 0 {
		return nil, s.readError(ctx, err)
	}
	return &list.Items[0], nil
}

// isMissing tells the 404 for an object from that for a resource which is no longer served.
func isMissing(err error, name string) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsNotFound(err) && status.ErrStatus.Details != nil && status.ErrStatus.Details.Name == name
}

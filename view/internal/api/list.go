package api

// This file lists an API, in pages.

import (
	"context"
	"errors"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/metadata"
	"github.com/freshet-io/freshet/view/internal/source"
)

// errForeignToken says that the source does not take continue tokens of upstream's kind.
var errForeignToken = errors.New("the source has refused a continue token")

// selection is a part of the source, and the options that ask for it.
type selection struct {
	namespace string
	options   metav1.ListOptions
	// revision is the one that the answer must have, or zero.
	revision int64
}

// at asks for a revision, unless that is zero.
func (part selection) at(revision int64) selection {
	part.revision = revision
	if revision != 0 {
		part.options.ResourceVersion = strconv.FormatInt(revision, 10)
		part.options.ResourceVersionMatch = metav1.ResourceVersionMatchExact
	}
	return part
}

// after asks for the page that a token leads to.
func (part selection) after(token string) selection {
	part.options.Continue = token
	part.options.ResourceVersion, part.options.ResourceVersionMatch = "", ""
	return part
}

// page makes one call. Without objects, its items are stamps.
func (s *Source) page(ctx context.Context, part selection, withObjects bool) (read metadata.Page, err error) {
	var list metav1.ListInterface
	if withObjects {
		list, read.Items, err = s.listObjects(ctx, part)
	} else {
		list, read.Items, err = s.listStamps(ctx, part)
	}
	if part.options.Continue != "" && apierrors.IsBadRequest(err) {
		return read, errForeignToken
	}
	if err != nil {
		return read, s.readError(ctx, err)
	}
	read.Continue = list.GetContinue()
	read.Revision, err = parseRevision(list.GetResourceVersion())
	if err == nil && part.revision != 0 && read.Revision != part.revision {
		return read, storage.ErrCompacted // This source ignores resourceVersionMatch, so it has no past to read.
	}
	return read, s.mapper.Report(ctx, err)
}

func (s *Source) listObjects(ctx context.Context, part selection) (_ metav1.ListInterface, items []storage.Item, _ error) {
	list, err := s.client.list(ctx, part)
	if err != nil {
		return nil, nil, err
	}
	for i := range list.Items {
		items = s.appendItem(items, new(list.Items[i]))
	}
	return list, items, nil
}

func (s *Source) appendItem(items []storage.Item, original *unstructured.Unstructured) []storage.Item {
	if item, ok := s.item(original); ok && source.Present(item) {
		return append(items, item)
	}
	return items
}

func (s *Source) listStamps(ctx context.Context, part selection) (_ metav1.ListInterface, items []storage.Item, _ error) {
	list, err := s.client.listMetadata(ctx, part)
	if err != nil {
		return nil, nil, err
	}
	for i := range list.Items {
		id, inView := s.mapper.ServedID(source.IDOf(&list.Items[i]))
		if !inView {
			continue
		}
		revision, err := parseRevision(list.Items[i].ResourceVersion)
		if err != nil {
			return nil, nil, err
		}
		items = append(items, storage.Item{Stamp: storage.Stamp{Key: source.Key(Prefix, id), Revision: revision, Optional: s.mapper.MayExclude()}})
	}
	return list, items, nil
}

// eachPage follows the source's tokens for as long as visit says. It returns the last page.
func (s *Source) eachPage(ctx context.Context, part selection, withObjects bool, visit func(metadata.Page) (bool, error)) (metadata.Page, error) {
	for {
		page, err := s.page(ctx, part, withObjects)
		if err != nil {
			return page, err
		}
		more, err := visit(page)
		if err != nil || !more || page.Continue == "" {
			return page, err
		}
		part = part.after(page.Continue)
	}
}

// gather joins pages, up to the last one or to a token that it may stop at.
func (s *Source) gather(ctx context.Context, part selection, withObjects bool, mayStop func(token string) bool) (metadata.Page, error) {
	var items []storage.Item
	last, err := s.eachPage(ctx, part, withObjects, func(page metadata.Page) (bool, error) {
		items = append(items, page.Items...)
		return !mayStop(page.Continue), nil
	})
	last.Items = items
	return last, err
}

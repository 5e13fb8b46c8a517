//go:build kube

package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/framer"
	clientset "k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

type format struct{ name, accept string }

var (
	plainJSON = format{"JSON", runtime.ContentTypeJSON}
	protobuf  = format{"protobuf", runtime.ContentTypeProtobuf}
	table     = format{"Table", "application/json;as=Table;g=meta.k8s.io;v=v1"}
	formats   = []format{plainJSON, protobuf, table}
)

var age = regexp.MustCompile(`([" \n])(\d+m)?\d+[sm]([" \n])`)

// ageless removes what two answers may differ in.
func ageless(text string) string { return age.ReplaceAllString(text, "${1}AGE$3") }

func request(t *testing.T, s *rig.Server, f format, uri string) io.ReadCloser {
	ctx, cancel := context.WithTimeout(t.Context(), fixture.Timeout)
	t.Cleanup(cancel)
	body, err := s.Raw().Get().RequestURI(uri).SetHeader("Accept", f.accept).Stream(ctx)
	require.NoError(t, err, uri)
	t.Cleanup(func() { _ = body.Close() })
	return body
}

func get(t *testing.T, s *rig.Server, f format, uri string) string {
	body, err := io.ReadAll(request(t, s, f, uri))
	require.NoError(t, err, uri)
	return ageless(string(body))
}

const largestFrame = 64 << 10

func frameReader(body io.ReadCloser, f format) io.Reader {
	if f == protobuf {
		return framer.NewLengthDelimitedFrameReader(body)
	}
	return framer.NewJSONFramedReader(body)
}

// events reads the first so many of a watch, as they were sent.
func events(t *testing.T, body io.ReadCloser, f format, count int) (frames []string) {
	reader := frameReader(body, f)
	buffer := make([]byte, largestFrame)
	for range count {
		n, err := reader.Read(buffer)
		require.NoError(t, err)
		frames = append(frames, ageless(string(buffer[:n])))
	}
	return frames
}

// compare demands equal bytes. Lists are at one exact revision, as leases move etcd's on.
func (p *pair) compare(t *testing.T, r resource, f format) {
	same := func(uri string) string {
		answer := get(t, p.stock, f, uri)
		require.Equal(t, answer, get(t, p.ours, f, uri), uri)
		return answer
	}
	revision := fixture.Touch(t, p.etcd)
	exact := fmt.Sprintf("%s?resourceVersionMatch=Exact&resourceVersion=%d", r.path(), revision)

	same(r.path() + "/object-0")
	same(fmt.Sprintf("%s/object-1?resourceVersion=%d", r.path(), revision))
	whole := same(exact)
	require.Contains(t, whole, "object-2")
	require.NotContains(t, same(exact+"&labelSelector=even%3Dtrue"), "object-1")
	if r.name == "pods" {
		require.NotContains(t, same(exact+"&fieldSelector=spec.nodeName%3Dnode-1"), "object-0")
	}

	p.comparePages(t, r, f, exact)

	for uri, count := range map[string]int{
		r.path() + "?watch=true&resourceVersion=" + p.from:                                                         r.changes,
		r.path() + "?watch=true&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan": 3,
	} {
		sent := events(t, request(t, p.ours, f, uri), f, count)
		require.Equal(t, events(t, request(t, p.stock, f, uri), f, count), sent, uri)
		if f == plainJSON {
			require.Contains(t, sent[count-1], r.shows, uri)
		}
	}
	if f == plainJSON {
		require.Equal(t, 3, strings.Count(whole, r.shows))
		p.compareLatest(t, r)
	}
}

var token = regexp.MustCompile(`"continue":"[^"]*"`)

// tokenless removes a page's token, which upstream's cache spells with one slash more than its store and Freshet.
func tokenless(t *testing.T, f format, page io.Reader) string {
	data, err := io.ReadAll(page)
	require.NoError(t, err)
	if f == protobuf {
		list, err := runtime.Decode(scheme.Codecs.UniversalDeserializer(), data)
		require.NoError(t, err)
		data, err = json.Marshal(list)
		require.NoError(t, err)
	}
	return ageless(token.ReplaceAllString(string(data), `"continue":"TOKEN"`))
}

// comparePages gives each server the tokens of both.
func (p *pair) comparePages(t *testing.T, r resource, f format, first string) {
	for _, issuer := range []*rig.Server{p.ours, p.stock} {
		uri := first + "&limit=1"
		for i := range 3 {
			page := tokenless(t, f, request(t, p.stock, f, uri))
			require.Equal(t, page, tokenless(t, f, request(t, p.ours, f, uri)), uri)
			require.Contains(t, page, fmt.Sprint("object-", i))
			var list metav1.List
			require.NoError(t, json.Unmarshal([]byte(get(t, issuer, plainJSON, uri)), &list))
			require.Equal(t, i < 2, list.Continue != "")
			uri = r.path() + "?limit=1&continue=" + list.Continue
		}
	}
}

func (p *pair) compareLatest(t *testing.T, r resource) {
	items := func(s *rig.Server) []runtime.RawExtension {
		var list metav1.List
		require.NoError(t, json.Unmarshal([]byte(get(t, s, plainJSON, r.path())), &list))
		require.Len(t, list.Items, 3)
		return list.Items
	}
	require.Equal(t, items(p.stock), items(p.ours))
}

func (p *pair) compareLiveEvents(t *testing.T) {
	uri := fmt.Sprintf("%s?watch=true&fieldSelector=spec.nodeName%%3Dnode-0&resourceVersion=%d", resources[0].path(), fixture.Touch(t, p.etcd))
	ours, stock := map[format]io.ReadCloser{}, map[format]io.ReadCloser{}
	for _, f := range formats {
		ours[f] = request(t, p.ours, f, uri)
		stock[f] = request(t, p.stock, f, uri)
	}
	p.stock.RunKubectl(t, "label", "pods", "--all", "--namespace", namespace, "seen=yes")
	pods := clientset.NewForConfigOrDie(p.ours.Config).CoreV1().Pods(namespace)
	require.NoError(t, pods.Delete(t.Context(), "object-0", *metav1.NewDeleteOptions(0)))
	for _, f := range formats {
		// Two pods are labelled, and one of them is marked for deletion and then deleted.
		sent := events(t, ours[f], f, 4)
		require.Equal(t, events(t, stock[f], f, 4), sent, f.name)
		require.Contains(t, sent[3], "DELETED")
	}
}

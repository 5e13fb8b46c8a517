package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"path"

	"golang.org/x/sync/semaphore"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/view/internal/source"
)

// maxReads bounds the reads that a view has under way at its API.
const maxReads = 16

// metadataOnly ends in a form that any server has.
const metadataOnly = runtime.ContentTypeProtobuf + ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1," + runtime.ContentTypeJSON

// client calls one resource. Unlike client-go's own clients it never tries again,
// as the view's client does that, and it returns the answer to a delete.
type client struct {
	rest     *rest.RESTClient
	resource schema.GroupVersionResource
	reads    *semaphore.Weighted
}

func newClient(api Config) (*client, error) {
	config := dynamic.ConfigFor(api.Config)
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	config.Timeout = 0 // It would cut the watch.
	config.QPS = cmp.Or(config.QPS, -1)
	calls, err := rest.UnversionedRESTClientFor(config)
	return &client{rest: calls, resource: api.Resource, reads: semaphore.NewWeighted(maxReads)}, err
}

// request is for one object or, without a name, for a collection.
func (c *client) request(verb string, id types.NamespacedName, options runtime.Object) *rest.Request {
	at := path.Join("/apis", c.resource.Group, c.resource.Version)
	if c.resource.Group == "" {
		at = path.Join("/api", c.resource.Version)
	}
	if id.Namespace != "" {
		at = path.Join(at, "namespaces", id.Namespace)
	}
	request := c.rest.Verb(verb).AbsPath(at, c.resource.Resource, id.Name).MaxRetries(0)
	return request.SpecificallyVersionedParams(options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

// do returns the body of a success.
func do(ctx context.Context, request *rest.Request) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, source.CallTimeout)
	defer cancel()
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	return result.Raw()
}

func (c *client) read(ctx context.Context, request *rest.Request) ([]byte, error) {
	if err := c.reads.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.reads.Release(1)
	return do(ctx, request)
}

func (c *client) get(ctx context.Context, id types.NamespacedName) (*unstructured.Unstructured, error) {
	return decodeObject(c.read(ctx, c.request(http.MethodGet, id, &metav1.GetOptions{})))
}

func decodeObject(body []byte, err error) (*unstructured.Unstructured, error) {
	if err != nil {
		return nil, err
	}
	obj := &unstructured.Unstructured{}
	return obj, obj.UnmarshalJSON(body)
}

func (c *client) collection(part selection) *rest.Request {
	return c.request(http.MethodGet, types.NamespacedName{Namespace: part.namespace}, &part.options)
}

func (c *client) list(ctx context.Context, part selection) (*unstructured.UnstructuredList, error) {
	body, err := c.read(ctx, c.collection(part))
	if err != nil {
		return nil, err
	}
	list := &unstructured.UnstructuredList{}
	return list, list.UnmarshalJSON(body)
}

func (c *client) listMetadata(ctx context.Context, part selection) (*metav1.PartialObjectMetadataList, error) {
	body, err := c.read(ctx, c.collection(part).SetHeader("Accept", metadataOnly))
	if err != nil {
		return nil, err
	}
	list := &metav1.PartialObjectMetadataList{}
	if bytes.HasPrefix(body, []byte("{")) {
		return list, json.Unmarshal(body, list)
	}
	return list, runtime.DecodeInto(metascheme.Codecs.UniversalDeserializer(), body, list)
}

func (c *client) watch(ctx context.Context, part selection) (watch.Interface, error) {
	part.options.Watch = true
	return c.collection(part).Watch(ctx)
}

// Write sends a body, and passes the source's warnings on to the view's client.
func (s *Source) Write(ctx context.Context, verb string, id types.NamespacedName, options, body runtime.Object) (*unstructured.Unstructured, error) {
	text, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	request := s.client.request(verb, id, options).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(text)
	return decodeObject(do(ctx, request.WarningHandlerWithContext(passWarnings{})))
}

type passWarnings struct{}

func (passWarnings) HandleWarningHeaderWithContext(ctx context.Context, _ int, _, text string) {
	warning.AddWarning(ctx, "", text)
}

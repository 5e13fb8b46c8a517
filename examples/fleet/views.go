package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/view"
)

func identity(source metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: source.Namespace, Name: source.Name, UID: source.UID, Labels: source.Labels, CreationTimestamp: source.CreationTimestamp,
	}
}

// endpoints has one for each machine that is ready.
func endpoints(machines *registry.Store) (*view.View, error) {
	return view.New(view.Config[*object[machine]]{
		Source:   view.FromRegistry[*object[machine]](machines),
		Resource: resource("endpoints"), Singular: "endpoint", Namespaced: true,
		New: newObject[endpoint], NewList: newList[endpoint],
		Filter: func(m *object[machine]) bool { return m.Spec.Ready },
		Convert: func(m *object[machine]) (runtime.Object, error) {
			return &object[endpoint]{ObjectMeta: identity(m.ObjectMeta), Spec: endpoint{URL: "https://" + m.Spec.Address}}, nil
		},
	})
}

// sandboxes has one for each entry of each inventory. An inventory has the name of its machine, which gives the address.
func sandboxes(inventories, machines *registry.Store) (*view.View, error) {
	hosts := view.Share(resource("machines/joined"), view.FromRegistry[*object[machine]](machines))
	return view.New(view.Config[*object[inventory]]{
		Source:   view.FromRegistry[*object[inventory]](inventories),
		Resource: resource("sandboxes"), Singular: "sandbox", Namespaced: true,
		New: newObject[sandbox], NewList: newList[sandbox],
		Joins: []view.Join{hosts},
		ConvertMany: func(lookup *view.Lookup, of *object[inventory]) (all []runtime.Object, _ error) {
			var address string
			if host, found := hosts.Get(lookup, of.Namespace, of.Name); found {
				address = host.Spec.Address
			}
			for name, image := range of.Spec.Sandboxes {
				named := metav1.ObjectMeta{Namespace: of.Namespace, Name: name}
				all = append(all, &object[sandbox]{ObjectMeta: named, Spec: sandbox{Image: image, Machine: of.Name, Address: address}})
			}
			return all, nil
		},
	})
}

// replicas mirrors the machines of a cluster.
func replicas(cluster *rest.Config) (*view.View, error) {
	config := rest.CopyConfig(cluster)
	config.APIPath = "/apis"
	config.GroupVersion = &groupVersion
	config.ContentType = runtime.ContentTypeJSON
	config.NegotiatedSerializer = codecs.WithoutConversion()
	client, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, err
	}
	return view.New(view.Config[*object[machine]]{
		Source:   view.FromListerWatcher[*object[machine]](cache.NewListWatchFromClient(client, "machines", "", fields.Everything())),
		Resource: resource("replicas"), Singular: "replica", Namespaced: true,
		New: newObject[replica], NewList: newList[replica],
		Convert: func(m *object[machine]) (runtime.Object, error) {
			return &object[replica]{ObjectMeta: identity(m.ObjectMeta), Spec: replica(m.Spec)}, nil
		},
	})
}

// deviceDir stands for an outside system. Each device is a file in "devices"
// that holds its model, and was made when it was plugged in. "export" has a line "NAME MODEL" for each, and like any
// bulk export it may be behind.
type deviceDir string

type entry struct {
	name, model string
	plugged     time.Time
}

func (dir deviceDir) file(name string) string { return filepath.Join(string(dir), "devices", name) }

// describe takes the time from the device's file for the export too, so that the two agree.
func (dir deviceDir) describe(name, model string) entry {
	e := entry{name: name, model: model}
	if info, err := os.Stat(dir.file(name)); err == nil {
		e.plugged = info.ModTime()
	}
	return e
}

func (dir deviceDir) export(context.Context) (all []entry, err error) {
	text, err := os.ReadFile(filepath.Join(string(dir), "export"))
	for line := range strings.Lines(string(text)) {
		name, model, _ := strings.Cut(strings.TrimSpace(line), " ")
		if name != "" {
			all = append(all, dir.describe(name, model))
		}
	}
	return all, err
}

func (dir deviceDir) find(_ context.Context, _, name string) (entry, bool, error) {
	model, err := os.ReadFile(dir.file(name))
	if errors.Is(err, fs.ErrNotExist) {
		return entry{}, false, nil
	}
	return dir.describe(name, strings.TrimSpace(string(model))), err == nil, err
}

func devices(dir deviceDir) (*view.View, error) {
	return view.New(view.Config[entry]{
		Source:   view.FromPoll(view.Poll[entry]{List: dir.export, LookUp: dir.find, Every: time.Second}),
		Resource: resource("devices"), Singular: "device",
		New: newObject[device], NewList: newList[device],
		Convert: func(e entry) (runtime.Object, error) {
			named := metav1.ObjectMeta{Name: e.name, CreationTimestamp: metav1.NewTime(e.plugged)}
			return &object[device]{ObjectMeta: named, Spec: device{Model: e.model}}, nil
		},
	})
}

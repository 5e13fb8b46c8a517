package main

// This file packs the informers that kube-apiserver runs for itself.

import (
	"errors"

	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/kubernetes/cmd/kube-apiserver/app"
	"k8s.io/kubernetes/cmd/kube-apiserver/app/options"
	accounts "k8s.io/kubernetes/pkg/controller/serviceaccount"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/serviceaccount"

	"github.com/freshet-io/freshet/informer"
)

// configWithPackedInformers is app.NewConfig. That makes the informer factory and uses it at once, and
// the only hook in between is the one for a token getter. So the stock getter must be made here.
func configWithPackedInformers(opts options.CompletedOptions) (*app.Config, error) {
	var getter struct {
		serviceaccount.ServiceAccountTokenGetter
	}
	registered := errors.New("kube-apiserver has not shown its informer factory")
	opts.Authentication.ServiceAccounts.OptionalTokenGetter = func(factory informers.SharedInformerFactory) serviceaccount.ServiceAccountTokenGetter {
		core := factory.Core().V1()
		registered = informer.Register(factory, core.Pods(), core.Secrets(), core.Nodes(), core.ServiceAccounts())
		return &getter
	}
	config, err := app.NewConfig(opts)
	if err != nil {
		return nil, err
	}
	if registered != nil {
		return nil, registered
	}
	plane := config.KubeAPIs.ControlPlane
	client, err := kubernetes.NewForConfig(plane.Generic.LoopbackClientConfig)
	if err != nil {
		return nil, err
	}
	getter.ServiceAccountTokenGetter = stockTokenGetter(client, plane.VersionedInformers)
	return config, nil
}

func stockTokenGetter(client kubernetes.Interface, factory informers.SharedInformerFactory) serviceaccount.ServiceAccountTokenGetter {
	core, admission := factory.Core().V1(), factory.Admissionregistration().V1()
	var nodes listers.NodeLister
	if feature.DefaultFeatureGate.Enabled(features.ServiceAccountTokenNodeBindingValidation) {
		nodes = core.Nodes().Lister()
	}
	return accounts.NewGetterFromClient(client, core.Secrets().Lister(), core.ServiceAccounts().Lister(), core.Pods().Lister(), nodes,
		admission.ValidatingWebhookConfigurations().Lister(), admission.MutatingWebhookConfigurations().Lister())
}

package main

// This file packs the informers that kube-apiserver runs for itself.

import (
	"errors"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/server/resourceconfig"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/kubernetes/cmd/kube-apiserver/app"
	"k8s.io/kubernetes/cmd/kube-apiserver/app/options"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
	accounts "k8s.io/kubernetes/pkg/controller/serviceaccount"
	"k8s.io/kubernetes/pkg/controlplane"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/kubeapiserver/authorizer/modes"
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
		registered = register(opts, factory)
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

// register packs the informers whose objects grow in number with a cluster. The factory runs
// each that it has, so they are registered under the conditions under which the stock server uses them.
//
// The others hold a few objects, or are read whole for each request, as the cluster's roles and their bindings are.
func register(opts options.CompletedOptions, factory informers.SharedInformerFactory) error {
	authorization, err := opts.Authorization.ToAuthorizationConfig(factory)
	if err != nil {
		return err
	}
	served, err := resourceconfig.MergeAPIResourceConfigs(controlplane.DefaultAPIResourceConfigSource(), opts.APIEnablement.RuntimeConfig, legacyscheme.Scheme)
	if err != nil {
		return err
	}
	authorizes := func(mode string) bool {
		return slices.ContainsFunc(authorization.AuthorizationConfiguration.Authorizers, func(a apiserver.AuthorizerConfiguration) bool { return string(a.Type) == mode })
	}
	admits := func(plugin string) bool {
		if only := opts.Admission.PluginNames; only != nil {
			return slices.Contains(only, plugin)
		}
		return !slices.Contains(opts.Admission.GenericAdmission.DisablePlugins, plugin)
	}
	gate := feature.DefaultFeatureGate.Enabled

	var resources []informer.Resource
	add := func(used bool, more ...informer.Resource) {
		if used {
			resources = append(resources, more...)
		}
	}
	core, devices := factory.Core().V1(), factory.Resource().V1()
	add(true, core.Pods(), core.Secrets(), core.Nodes(), core.ServiceAccounts(), core.Namespaces(), core.Services(), factory.Discovery().V1().EndpointSlices())
	add(gate(features.MultiCIDRServiceAllocator), factory.Networking().V1().IPAddresses())
	add(gate(features.DRAExtendedResource) && served.ResourceEnabled(resourcev1.SchemeGroupVersion.WithResource("resourceclaims")), devices.ResourceClaims())
	add(admits("LimitRanger"), core.LimitRanges())
	add(admits("ResourceQuota"), core.ResourceQuotas())
	add(authorizes(modes.ModeRBAC), factory.Rbac().V1().Roles(), factory.Rbac().V1().RoleBindings())
	if authorizes(modes.ModeNode) {
		add(true, core.PersistentVolumes(), factory.Storage().V1().VolumeAttachments())
		add(gate(features.DynamicResourceAllocation), devices.ResourceSlices())
		add(gate(features.PodCertificateRequest), factory.Certificates().V1().PodCertificateRequests())
	}
	return informer.Register(factory, resources...)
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

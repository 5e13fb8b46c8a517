package main

// This file has what a cluster would provide: a certificate, and users.

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/authentication/authenticatorfactory"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

var users = []*user.DefaultInfo{{Name: "admin", Groups: []string{user.SystemPrivilegedGroup}}, {Name: "red"}, {Name: "blue"}}

// secure makes the credentials unless another replica has, and writes a
// kubeconfig with a context for each user. announce says where that is.
func secure(config *server.Config, dir string, port int) (announce func(), err error) {
	dir, err = filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	serving := options.NewSecureServingOptions().WithLoopback()
	serving.BindAddress = net.IPv4(127, 0, 0, 1)
	serving.BindPort = port
	serving.ServerCert.CertDirectory = dir
	config.ExternalAddress = fmt.Sprint("127.0.0.1:", port)
	if err := serving.MaybeDefaultWithSelfSignedCerts("localhost", nil, nil); err != nil {
		return nil, err
	}
	if err := serving.ApplyTo(&config.SecureServing, &config.LoopbackClientConfig); err != nil {
		return nil, err
	}

	kubeconfig := api.NewConfig()
	kubeconfig.CurrentContext = "red"
	kubeconfig.Clusters["replica"] = &api.Cluster{Server: "https://" + config.ExternalAddress, CertificateAuthority: serving.ServerCert.CertKey.CertFile}
	byToken := map[string]*user.DefaultInfo{}
	for _, who := range users {
		token, err := readOrMakeToken(filepath.Join(dir, who.Name+".token"))
		if err != nil {
			return nil, err
		}
		byToken[token] = who
		kubeconfig.AuthInfos[who.Name] = &api.AuthInfo{Token: token}
		kubeconfig.Contexts[who.Name] = &api.Context{Cluster: "replica", AuthInfo: who.Name}
	}
	config.Authentication.Authenticator = authenticatorfactory.NewFromTokens(byToken, nil)
	config.Authorization.Authorizer = authorizer.AuthorizerFunc(authorize)

	path := filepath.Join(dir, fmt.Sprint(port), "kubeconfig")
	announce = func() {
		fmt.Printf("The replica is ready at https://%s\n  kubectl --kubeconfig %s get applications\n", config.ExternalAddress, path)
	}
	return announce, clientcmd.WriteToFile(*kubeconfig, path)
}

// authorize gives the tenants their applications and discovery. It keeps them
// from impersonation, and from the paths that tell about all tenants.
func authorize(_ context.Context, request authorizer.Attributes) (authorizer.Decision, string, error) {
	admin := slices.Contains(request.GetUser().GetGroups(), user.SystemPrivilegedGroup)
	describes := slices.ContainsFunc([]string{"/api", "/openapi", "/version"}, func(prefix string) bool { return strings.HasPrefix(request.GetPath(), prefix) })
	if admin || request.GetResource() == "applications" || !request.IsResourceRequest() && describes {
		return authorizer.DecisionAllow, "", nil
	}
	return authorizer.DecisionDeny, "tenants may use only applications", nil
}

func readOrMakeToken(path string) (string, error) {
	token, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		token = []byte(rand.Text())
		err = os.WriteFile(path, token, 0o600)
	}
	return strings.TrimSpace(string(token)), err
}

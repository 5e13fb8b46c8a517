// Command peer is Freshet on v0.37, for the tests of a later release. It takes
// etcd's URL, and answers each line of its input with one.
package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/apis/example"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func main() {
	fixture.Quiet()
	store, destroy, err := freshet.Decorator()(fixture.Config(os.Args[1]), "/pods", fixture.Key, fixture.NewPod, fixture.NewPodList, fixture.Attrs, nil, nil)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer destroy()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		verb, id, _ := strings.Cut(lines.Text(), " ")
		fmt.Println(answer(context.Background(), store, verb, id))
	}
}

func answer(ctx context.Context, store apistorage.Interface, verb, id string) string {
	switch verb {
	case "version":
		info, _ := debug.ReadBuildInfo()
		at := slices.IndexFunc(info.Deps, func(m *debug.Module) bool { return m.Path == "k8s.io/apiserver" })
		return info.Deps[at].Version
	case "put":
		replace := apistorage.SimpleUpdate(func(runtime.Object) (runtime.Object, error) { return fixture.Pod(id, "by=peer"), nil })
		return fmt.Sprint(store.GuaranteedUpdate(ctx, "/pods/"+id, &example.Pod{}, true, nil, replace, nil))
	case "delete-corrupt":
		return fmt.Sprint(store.Delete(ctx, "/pods/"+id, &example.Pod{}, nil, nil, nil, apistorage.DeleteOptions{ExpectTransformOrDecodeError: true}))
	case "list":
		list := &example.PodList{}
		err := store.GetList(ctx, "/pods", fixture.At("", ""), list)
		return fmt.Sprint(fixture.IDs(list), " ", err)
	}
	return "unknown command"
}

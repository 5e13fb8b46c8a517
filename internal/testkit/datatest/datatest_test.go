package datatest

import (
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }

var minor = Minor{
	Decorator: func() generic.StorageDecorator { return freshet.Decorator() },
	Bounded:   func(bytes int64) generic.StorageDecorator { return freshet.Decorator(freshet.WithMemoryBytes(bytes)) },
	Decoded: func(resources ...schema.GroupResource) generic.StorageDecorator {
		return freshet.Decorator(freshet.WithDecodedObjects(resources...))
	},
}

func TestData(t *testing.T) { minor.Run(t) }

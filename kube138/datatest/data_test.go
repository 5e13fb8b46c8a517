// Package datatest runs the tests of how objects are held on v0.38, in a process of their own.
package datatest_test

import (
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"

	"github.com/freshet-io/freshet/internal/testkit/datatest"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	freshet "github.com/freshet-io/freshet/kube138"
)

func TestMain(m *testing.M) { fixture.Main(m) }

var minor = datatest.Minor{
	Decorator: func() generic.StorageDecorator { return freshet.Decorator() },
	Bounded:   func(bytes int64) generic.StorageDecorator { return freshet.Decorator(freshet.WithMemoryBytes(bytes)) },
	Decoded: func(resources ...schema.GroupResource) generic.StorageDecorator {
		return freshet.Decorator(freshet.WithDecodedObjects(resources...))
	},
}

func TestData(t *testing.T) { minor.Run(t) }

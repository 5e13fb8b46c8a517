//go:build !peer

package main

import "github.com/freshet-io/freshet"

func init() { decorators["freshet"] = freshet.Decorator() }

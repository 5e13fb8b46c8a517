package main

import (
	"flag"
	"io/fs"
	"path/filepath"
	"strings"
)

// modules has the directories of the Go modules whose test data are read.
var modules []string

func init() {
	flag.Func("module", "`directory` of a Go module with test data; may be repeated", func(dir string) error {
		modules = append(modules, dir)
		return nil
	})
}

// testFiles returns the paths of the modules' test data, in a fixed order.
func testFiles() (paths []string) {
	for _, dir := range modules {
		check(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && strings.Contains(filepath.ToSlash(path[len(dir):]), "/testdata/") {
				paths = append(paths, path)
			}
			return err
		}))
	}
	return paths
}

// Command release builds the programs of the checkout's last commit, their images, and checksums. It pushes nothing.
package main

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var architectures = []string{"amd64", "arm64"}

func main() {
	log.SetFlags(0)
	log.SetPrefix("release: ")
	out := flag.String("out", "dist", "`directory` for the files, from the root of the checkout")
	flag.Parse()
	if err := release(*out); err != nil {
		log.Fatal(err)
	}
}

func release(out string) error {
	work, err := os.MkdirTemp("", "freshet-release")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(work) }()
	from, err := checkOut(work)
	if err != nil {
		return err
	}
	if !filepath.IsAbs(out) {
		out = filepath.Join(from.checkout, out)
	}
	if err := os.MkdirAll(out, 0o755); err != nil {
		return err
	}
	// The checksums are written last, so a directory that has them is whole.
	sums := filepath.Join(out, "SHA256SUMS")
	if err := os.RemoveAll(sums); err != nil {
		return err
	}
	var written []string
	for _, arch := range architectures {
		for _, p := range programs(from) {
			binary := filepath.Join(out, p.name+"-linux-"+arch)
			log.Println("building", filepath.Base(binary))
			if err := p.write(from, arch, binary); err != nil {
				return err
			}
			written = append(written, binary, binary+imageSuffix)
		}
	}
	if err := os.WriteFile(filepath.Join(out, "IMAGES"), imageNames(from), 0o644); err != nil {
		return err
	}
	log.Println(from.version, "is in", out)
	return writeChecksums(sums, append(written, filepath.Join(out, "IMAGES")))
}

func imageNames(from *source) (lines []byte) {
	for _, p := range programs(from) {
		lines = fmt.Appendln(lines, p.imageName())
	}
	return lines
}

// writeChecksums uses the format of sha256sum.
func writeChecksums(path string, files []string) error {
	var lines strings.Builder
	for _, name := range slices.Sorted(slices.Values(files)) {
		file, err := os.Open(name)
		if err != nil {
			return err
		}
		sum := sha256.New()
		_, err = io.Copy(sum, file)
		_ = file.Close() // It was only read.
		if err != nil {
			return err
		}
		fmt.Fprintf(&lines, "%x  %s\n", sum.Sum(nil), filepath.Base(name))
	}
	return os.WriteFile(path, []byte(lines.String()), 0o644)
}

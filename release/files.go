package main

// This file writes tar files whose bytes depend only on their content, and has the files that each image needs.

import (
	"archive/tar"
	"encoding/binary"
	"encoding/pem"
	"io"
	"strings"
	"time"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

const (
	certificates = "etc/ssl/certs/ca-certificates.crt"
	nonroot      = 65532
)

// file is a directory if its name ends in a slash.
type file struct {
	name          string
	mode          int64
	owner         int
	content       []byte
	bindsLowPorts bool
}

func baseFiles() (files []file) {
	for name := range strings.FieldsSeq("etc/ etc/ssl/ etc/ssl/certs/ home/ usr/ usr/local/ usr/local/bin/ var/ var/run/") {
		files = append(files, file{name: name, mode: 0o755})
	}
	var authorities []byte
	for root := range bundle.Roots() {
		authorities = append(authorities, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
	}
	return append(files,
		file{name: "tmp/", mode: 0o1777},
		file{name: "root/", mode: 0o700},
		file{name: "home/nonroot/", mode: 0o700, owner: nonroot},
		file{name: "etc/passwd", mode: 0o644, content: []byte("root:x:0:0::/root:/sbin/nologin\nnonroot:x:65532:65532::/home/nonroot:/sbin/nologin\n")},
		file{name: "etc/group", mode: 0o644, content: []byte("root:x:0:\nnonroot:x:65532:\n")},
		file{name: certificates, mode: 0o644, content: authorities})
}

func writeTar(out io.Writer, files []file, modified time.Time) error {
	archive := tar.NewWriter(out)
	for _, f := range files {
		header := &tar.Header{Name: f.name, Mode: f.mode, Uid: f.owner, Gid: f.owner, Size: int64(len(f.content)), ModTime: modified}
		if f.bindsLowPorts {
			header.PAXRecords = map[string]string{"SCHILY.xattr.security.capability": netBindService()}
		}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := archive.Write(f.content); err != nil {
			return err
		}
	}
	return archive.Close()
}

// netBindService is what "setcap cap_net_bind_service=+ep" stores: Linux's vfs_cap_data, in revision 2.
func netBindService() string {
	const revision2, effective, capability = 0x02000000, 1, 10
	data, _ := binary.Append(nil, binary.LittleEndian, [5]uint32{revision2 | effective, 1 << capability}) // Its size is fixed.
	return string(data)
}

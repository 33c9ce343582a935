// An independent check of a published ledger, by Go's sumdb packages. It reads a request as JSON on stdin.
package main

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type request struct {
	Folder, Key string
	Included    []struct {
		Index int64
		Proof tlog.RecordProof
	}
	Earlier []struct {
		Checkpoint string
		Proof      tlog.TreeProof
	}
}

type folder string

func (f folder) Height() int                     { return 8 }
func (f folder) SaveTiles([]tlog.Tile, [][]byte) {}

func (f folder) ReadTiles(tiles []tlog.Tile) (found [][]byte, _ error) {
	for _, tile := range tiles {
		found = append(found, f.read(tile))
	}
	return found, nil
}

// Go's own paths differ from tlog-tiles only in naming the height, and in calling the entries "data".
func (f folder) read(tile tlog.Tile) []byte {
	path := strings.NewReplacer("tile/8/data/", "tile/entries/", "tile/8/", "tile/").Replace(tile.Path())
	return must(os.ReadFile(filepath.Join(string(f), path)))
}

func (f folder) entries(size int64) (found [][]byte) {
	for start := int64(0); start < size; start += 256 {
		width := size - start
		if width > 256 {
			width = 256
		}
		for data := f.read(tlog.Tile{H: 8, L: -1, N: start / 256, W: int(width)}); len(data) > 0; {
			end := 2 + int(binary.BigEndian.Uint16(data))
			found, data = append(found, data[2:end]), data[end:]
		}
	}
	return found
}

// tlog.ParseTree knows only the origin of Go's own log.
func open(signed []byte, key note.Verifier) tlog.Tree {
	lines := strings.Split(must(note.Open(signed, note.VerifierList(key))).Text, "\n")
	require(len(lines) == 4 && lines[0] == key.Name(), "the checkpoint has the wrong form")
	return tlog.Tree{N: must(strconv.ParseInt(lines[1], 10, 64)), Hash: must(tlog.ParseHash(lines[2]))}
}

func main() {
	var asked request
	check(json.NewDecoder(os.Stdin).Decode(&asked))
	files, key := folder(asked.Folder), must(note.NewVerifier(asked.Key))
	tree := open(must(os.ReadFile(filepath.Join(asked.Folder, "checkpoint"))), key)

	var hashes []tlog.Hash
	computed := tlog.HashReaderFunc(func(indexes []int64) (found []tlog.Hash, _ error) {
		for _, index := range indexes {
			found = append(found, hashes[index])
		}
		return found, nil
	})
	entries := files.entries(tree.N)
	require(int64(len(entries)) == tree.N, "the bundles hold the wrong number of entries")
	for index, entry := range entries {
		hashes = append(hashes, must(tlog.StoredHashes(int64(index), entry, computed))...)
	}
	require(must(tlog.TreeHash(tree.N, computed)) == tree.Hash, "the entries do not lead to the root")
	for level, count := 0, tree.N; count > 0; level, count = level+1, count/256 {
		for start := int64(0); start < count; start += 256 {
			tile := tlog.Tile{H: 8, L: level, N: start / 256, W: 256}
			if count-start < 256 {
				tile.W = int(count - start)
			}
			require(bytes.Equal(files.read(tile), must(tlog.ReadTileData(tile, computed))), tile.Path()+" is wrong")
		}
	}

	tiles := tlog.TileHashReader(tree, files)
	for _, each := range asked.Included {
		for _, proof := range []tlog.RecordProof{each.Proof, must(tlog.ProveRecord(tree.N, each.Index, tiles))} {
			check(tlog.CheckRecord(proof, tree.N, tree.Hash, each.Index, tlog.RecordHash(entries[each.Index])))
		}
	}
	for _, each := range asked.Earlier {
		old := open([]byte(each.Checkpoint), key)
		for _, proof := range []tlog.TreeProof{each.Proof, must(tlog.ProveTree(tree.N, old.N, tiles))} {
			check(tlog.CheckTree(proof, tree.N, tree.Hash, old.N, old.Hash))
		}
	}
	fmt.Println(tree.N, len(asked.Included), len(asked.Earlier))
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	require(err == nil, fmt.Sprint(err))
}

func require(holds bool, otherwise string) {
	if !holds {
		fmt.Fprintln(os.Stderr, otherwise)
		os.Exit(1)
	}
}

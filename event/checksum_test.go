package event

import "testing"

func TestChecksummerDoesNotKeepAHugeBuffer(t *testing.T) {
	var c Checksummer
	c.Sum(&Record{Key: make([]byte, 1<<20)})
	if cap(c.scratch) > maxScratch {
		t.Errorf("it keeps %d bytes", cap(c.scratch))
	}
}

func TestKeyHashIsTheStartOfSHA256(t *testing.T) {
	// The digest of "abc" is the first example of FIPS 180.
	if got := uint64(HashKey([]byte("abc"))); got != 0xba7816bf8f01cfea {
		t.Errorf("the hash is %x", got)
	}
	if HashKey(nil) != NoKeyHash || HashKey([]byte{}) == NoKeyHash {
		t.Error("a NULL key and an empty one are not told apart")
	}
}

func BenchmarkHashKey(b *testing.B) {
	key := []byte("0b0e3c1e-5f0c-4b7c-9d53-0d1f6f6a7c11")
	for b.Loop() {
		HashKey(key)
	}
}

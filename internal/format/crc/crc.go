// Package crc is the CRC-32C that etcd uses, with a way to join two checksums without their bytes. So bytes that count
// towards several checksums are read once, and in any order.
package crc

import (
	"hash/crc32"
	"sync"
)

var table = crc32.MakeTable(crc32.Castagnoli)

// Sum is the checksum of data.
func Sum(data []byte) uint32 { return crc32.Update(0, table, data) }

// Update continues a checksum over more data.
func Update(sum uint32, data []byte) uint32 { return crc32.Update(sum, table, data) }

// Join is the checksum of two stretches, given each one's own and the length of the second.
// Appending n bytes multiplies the running value by x^(8n) in the CRC's field.
func Join(first, second, length uint32) uint32 {
	for p, digit := powers(), 0; length != 0; length, digit = length/radix, digit+1 {
		first = multiply(first, p[digit][length%radix])
	}
	return first ^ second
}

const radix = 1 << 11

// powers holds x^(8n) for each value of each digit of n.
var powers = sync.OnceValue(func() *[3][radix]uint32 {
	var p [3][radix]uint32
	step := uint32(1 << 23) // x^8; the highest bit stands for 1
	for digit := range p {
		p[digit][0] = 1 << 31
		for n := 1; n < radix; n++ {
			p[digit][n] = multiply(p[digit][n-1], step)
		}
		step = multiply(p[digit][radix-1], step)
	}
	return &p
})

// multiply is the product in the CRC's field. It multiplies every fourth bit at a time as integers, which leaves the
// carries room to fall between the bits that count.
func multiply(a, b uint32) uint32 {
	const m0, m1, m2, m3 = 0x1111111111111111, 0x2222222222222222, 0x4444444444444444, 0x8888888888888888
	x, y := uint64(a), uint64(b)
	x0, x1, x2, x3 := x&m0, x&m1, x&m2, x&m3
	y0, y1, y2, y3 := y&m0, y&m1, y&m2, y&m3
	product := ((x0*y0^x1*y3^x2*y2^x3*y1)&m0 | (x0*y1^x1*y0^x2*y3^x3*y2)&m1 |
		(x0*y2^x1*y1^x2*y0^x3*y3)&m2 | (x0*y3^x1*y2^x2*y1^x3*y0)&m3) << 1
	excess := uint32(product)
	for range 4 {
		excess = table[byte(excess)] ^ excess>>8
	}
	return uint32(product>>32) ^ excess
}

// period is the number of appended bytes after which a running value comes round to itself. The polynomial is x+1 times
// a primitive one of degree 31.
const period = 1<<31 - 1

// Seed is the running value that data continues to sum. It undoes Update.
func Seed(sum uint32, data []byte) uint32 { return Join(sum^Sum(data), 0, period-uint32(len(data))) }

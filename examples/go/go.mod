module roadcast

go 1.19

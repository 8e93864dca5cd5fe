module guestd

go 1.19

-- add --
insert into token (name, role, sha256) values (%(name)s, %(role)s, %(sha256)s)
on conflict (name) do nothing
returning name;

-- list --
select name, role, created_at from token order by name;

-- revoke --
delete from token where name = %(name)s returning name;

-- find --
select name, role from token where sha256 = %(sha256)s;

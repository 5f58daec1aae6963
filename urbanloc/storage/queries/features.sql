-- plan --
select id as image_id, jsonb_build_object('pixels', md5(blob || (camera_model = 'EQUIRECTANGULAR'))) as inputs
from nearby_image
where blob is not null;

-- in_bounds --
select image.id, result.blob, result.digest
from image
join unit on unit.image_id = image.id and unit.stage = 'features'
join result on result.id = unit.result_id
where image.region_id = %(region)s and inside(image.x, image.y, %(west)s, %(south)s, %(east)s, %(north)s);
